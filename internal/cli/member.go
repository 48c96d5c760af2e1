package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/kube/enrolment"
	"github.com/perch-delivery/perch/internal/ops"
)

// EnrolOptions are the flags of perch cluster enrol.
type EnrolOptions struct {
	Labels labels.Set
	// Hub is the user's own connection. The agent uses its address and authority, unless HubURL gives another address.
	Hub    *rest.Config
	HubURL string
	// Member is the cluster to enrol. Without it, the agent's Secret is written to SecretFile, for MemberNamespace.
	Member          *ops.Client
	SecretFile      string
	MemberNamespace string
	// Wait is how long the agent has to connect.
	Wait time.Duration
}

func (o EnrolOptions) credentials(name string) (enrolment.Credentials, error) {
	hub := rest.CopyConfig(o.Hub)
	if err := rest.LoadTLSFiles(hub); err != nil {
		return enrolment.Credentials{}, err
	}
	c := enrolment.Credentials{Cluster: name, Server: cmp.Or(o.HubURL, hub.Host), CA: string(hub.CAData)}
	if o.HubURL == "" {
		c.ServerName = hub.ServerName
	}
	if err := enrolment.CheckServer(c.Server); err != nil {
		return c, fmt.Errorf("--hub-url: %w", err)
	}
	return c, nil
}

// memberID looks at the member before anything is written on the hub.
func (o EnrolOptions) memberID(ctx context.Context, name string) (string, error) {
	if o.Member == nil {
		return "", nil
	}
	earlier, err := o.Member.AgentCredentials(ctx)
	if err != nil {
		return "", err
	}
	if earlier.Cluster != "" && earlier.Cluster != name {
		return "", fmt.Errorf("it is enrolled as %s, at %s: use that name, or first delete its Secret %s/%s", earlier.Cluster, earlier.Server, o.MemberNamespace, enrolment.Name)
	}
	return o.Member.ClusterID(ctx)
}

// Enrol makes a cluster a member of the session's cluster.
func (s *Session) Enrol(ctx context.Context, name string, options EnrolOptions) error {
	credentials, err := options.credentials(name)
	if err != nil {
		return err
	}
	id, err := options.memberID(ctx, name)
	if err != nil {
		return fmt.Errorf("the member cluster: %w", err)
	}
	enrolling, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	token, err := s.Client.Enrol(enrolling, name, id, options.Labels)
	if err != nil {
		return err
	}
	credentials.Token = string(token.Data[corev1.ServiceAccountTokenKey])
	if options.Hub.Insecure {
		credentials.CA = string(token.Data[corev1.ServiceAccountRootCAKey]) // An agent always checks whom it gives its token.
	}
	if options.Member == nil {
		return s.writeAgentSecret(credentials, options)
	}
	if err := options.Member.StoreAgentCredentials(enrolling, credentials); err != nil {
		return fmt.Errorf("the member cluster: %w", err)
	}
	s.say("Cluster %s is enrolled. Its agent connects to %s.", name, credentials.Server)
	if options.Wait == 0 {
		return nil
	}
	if err := s.AwaitAgent(ctx, name, options.Wait); err != nil {
		return cmp.Or(ctx.Err(), error(ops.TimeoutError(fmt.Sprintf("its agent has not connected within %s. Check that the chart there has agent.enabled, and read "+
			"`kubectl -n %s logs deployment/%s`. If the hub has another address from there, enrol again with --hub-url", options.Wait, options.MemberNamespace, enrolment.Name))))
	}
	s.say("Its agent has connected.")
	return nil
}

func (s *Session) writeAgentSecret(credentials enrolment.Credentials, options EnrolOptions) error {
	text, err := yaml.Marshal(credentials.Secret(options.MemberNamespace))
	if err != nil {
		return err
	}
	if options.SecretFile == "-" {
		_, err = s.out.Write(text)
		return err
	}
	// An existing file could be readable by others.
	file, err := os.OpenFile(options.SecretFile, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return fmt.Errorf("--secret-file: %w: name a new file, and run the command again", err)
	}
	if _, err = file.Write(text); cmp.Or(err, file.Close()) != nil {
		return fmt.Errorf("--secret-file: %s could not be written whole: run the command again", options.SecretFile)
	}
	s.say("Cluster %s is enrolled. %s has its token: apply it there with `kubectl apply --server-side -f`, and then delete it.", credentials.Cluster, options.SecretFile)
	return nil
}

// Revoke ends a member cluster's access to the hub.
func (s *Session) Revoke(ctx context.Context, name string) error {
	if err := s.Client.Revoke(ctx, ops.EnrolledCluster(name)); err != nil {
		return err
	}
	s.say("Cluster %s is revoked. It keeps what it has, and still guards and rolls back by itself.", name)
	s.say("Pipelines wait for it. Enrol it again, or go on without it: kubectl delete membercluster %s%s", name, s.clusterFlags())
	return nil
}

// ListClusters lists the member clusters.
func (s *Session) ListClusters(ctx context.Context, format Format) error {
	members, err := s.MemberClusters(ctx)
	switch {
	case err != nil:
		return err
	case format != "":
		return s.list(format, pointers(members))
	case len(members) == 0:
		s.say("No cluster is enrolled: perch cluster enrol does that.")
		return nil
	}
	rows := [][]string{{"NAME", "CONTACT", "SINCE", "LABELS"}}
	for _, m := range members {
		since := ""
		if m.Status.Since != nil {
			since = m.Status.Since.Local().Format(time.DateTime)
		}
		rows = append(rows, []string{m.Name, string(cmp.Or(m.Status.Contact, config.ContactUnknown)), since, labels.Set(m.Labels).String()})
	}
	s.table(rows)
	return nil
}

// sayUnreached names the member clusters that a change of the fleet's freezes does not reach now. there is the command to run in each of them.
func (s *Session) sayUnreached(ctx context.Context, there string) {
	const named = 20
	members, err := s.MemberClusters(ctx)
	if err != nil {
		return // The change holds, even for someone who may not list them.
	}
	if len(members) == 0 {
		s.say("No member cluster is enrolled here, so that is only this cluster. If it is a member, run the command on its hub.")
		return
	}
	var unreached []string
	for _, m := range members {
		if m.Status.Contact != config.ContactConnected || m.Spec.Revoked {
			unreached = append(unreached, m.Name)
		}
	}
	s.say("%d of %d member clusters are connected, and follow now.", len(members)-len(unreached), len(members))
	if len(unreached) > 0 {
		s.say("The others follow when they return, unless you run %s there first: %s", there, strings.Join(unreached[:min(len(unreached), named)], ", "))
	}
}
