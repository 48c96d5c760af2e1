package lab

import (
	"context"
	"crypto/tls"
	"errors"
	"os"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/perch-delivery/perch/e2e/lab/internal/pki"
)

func (c *Cluster) makeCredentials(context.Context) (err error) {
	if c.authority, err = pki.New(); err != nil {
		return err
	}
	pair, err := c.authority.Server(c.block.Host().AsSlice(), "*."+domain)
	if err != nil {
		return err
	}
	if c.serving, err = tls.X509KeyPair(pair.Cert, pair.Key); err != nil {
		return err
	}
	if c.Kubeconfig, err = c.KubeconfigFor("admin", "system:masters"); err != nil {
		return err
	}
	if c.Config, err = clientcmd.BuildConfigFromFlags("", c.Kubeconfig); err != nil {
		return err
	}
	c.Config.QPS = -1
	c.Config.WarningHandler = rest.NoWarnings{}
	return errors.Join(
		os.WriteFile(c.path("ca.crt"), c.authority.PEM(), 0o600),
		os.WriteFile(c.path("server.crt"), pair.Cert, 0o600),
		os.WriteFile(c.path("server.key"), pair.Key, 0o600),
	)
}

// KubeconfigFor returns the path of a kubeconfig for a user who may do only what RBAC grants to them or their groups.
func (c *Cluster) KubeconfigFor(user string, groups ...string) (string, error) {
	pair, err := c.authority.Client(user, groups...)
	if err != nil {
		return "", err
	}
	content, err := clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"lab": {Server: "https://" + c.at.apiServer.String(), CertificateAuthorityData: c.authority.PEM()}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{user: {ClientCertificateData: pair.Cert, ClientKeyData: pair.Key}},
		Contexts:       map[string]*clientcmdapi.Context{"lab": {Cluster: "lab", AuthInfo: user}},
		CurrentContext: "lab",
	})
	if err != nil {
		return "", err
	}
	file, err := os.CreateTemp(c.dir, "kubeconfig-")
	if err != nil {
		return "", err
	}
	_, err = file.Write(content)
	return file.Name(), errors.Join(err, file.Close())
}
