package ops

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"slices"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/kube/enrolment"
)

// HostEnrolment is what an administrator says of a host. Enrolling again adds to what was said before.
type HostEnrolment struct {
	Address    string
	Labels     labels.Set
	Namespaces []string
	// Controllers are the namespaces in which Perch is installed.
	Controllers []string
	// TTL is how long the join token lasts.
	TTL time.Duration
}

// Invitation lets one machine join as a host.
type Invitation struct {
	Host *config.Host
	// Token is empty if the host has joined already. CA is the authority that the cluster gives its own pods.
	Token, CA string
	Expires   time.Time
}

// Hosts lists the hosts, in order of name.
func (c *Client) Hosts(ctx context.Context) ([]config.Host, error) {
	var list config.HostList
	err := c.API.List(ctx, &list)
	return list.Items, err
}

// EnrolHost makes a host's records, or brings them up to date. Unless its agent has called, it ends all earlier tokens and returns a new one.
func (c *Client) EnrolHost(ctx context.Context, name string, e HostEnrolment) (Invitation, error) {
	host, err := c.recordHost(ctx, name, e)
	if err != nil {
		return Invitation{}, err
	}
	records := enrolment.Host(name)
	if err := c.ownNamespace(ctx, enrolment.HostNamespace(host), "host"); err != nil {
		return Invitation{}, err
	}
	if err := cmp.Or(c.putRole(ctx, records.Role()), c.putRole(ctx, records.ControllerRole()), c.addSubjects(ctx, records.ControllerBinding(e.Controllers)),
		client.IgnoreAlreadyExists(c.API.Create(ctx, records.Lease()))); err != nil {
		return Invitation{}, err
	}
	if hasJoined(host) {
		return Invitation{Host: host}, nil
	}
	return c.invite(ctx, host, e.TTL)
}

func hasJoined(host *config.Host) bool {
	return !host.Spec.Revoked && (host.Status.Contact == config.ContactConnected || host.Status.Contact == config.ContactSilent)
}

// checkHostAddress refuses an address that leads to another host's programs. It refuses a move too, which is more likely a second machine under the same name.
func checkHostAddress(name, address string, hosts []config.Host) error {
	if i := slices.IndexFunc(hosts, func(h config.Host) bool { return h.Name == name }); i >= 0 {
		switch own := &hosts[i]; {
		case sameAddress(own.Spec.Address, address):
			return nil
		case own.Spec.Address != "" && hasJoined(own):
			return fmt.Errorf("--address: host %s has joined at %s. If that machine has moved, set spec.address with `kubectl edit host %[1]s`, which drains and restarts its programs. "+
				"For another machine, choose another name, or retire this one and run `kubectl delete host %[1]s`", name, own.Spec.Address)
		}
	}
	if i := slices.IndexFunc(hosts, func(h config.Host) bool { return sameAddress(h.Spec.Address, address) }); i >= 0 {
		return fmt.Errorf("--address: host %s has %s already: give another address, or first retire that host and run `kubectl delete host %[1]s`", hosts[i].Name, address)
	}
	return nil
}

// sameAddress allows for the several spellings of an IPv6 address.
func sameAddress(a, b string) bool {
	ip := net.ParseIP(a)
	return ip != nil && ip.Equal(net.ParseIP(b))
}

func (c *Client) recordHost(ctx context.Context, name string, e HostEnrolment) (host *config.Host, err error) {
	if e.Address != "" {
		hosts, err := c.Hosts(ctx)
		if err := cmp.Or(err, checkHostAddress(name, e.Address, hosts)); err != nil {
			return nil, err
		}
	}
	err = retryOnConflict(func() error {
		host = &config.Host{ObjectMeta: metav1.ObjectMeta{Name: name}}
		_, err := controllerutil.CreateOrUpdate(ctx, c.API, host, func() error {
			host.Labels, host.Spec.Address = labels.Merge(host.Labels, e.Labels), cmp.Or(e.Address, host.Spec.Address)
			host.Spec.Namespaces = slices.Compact(slices.Sorted(slices.Values(slices.Concat(host.Spec.Namespaces, e.Namespaces))))
			return nil
		})
		return err
	})
	return host, err
}

func (c *Client) putRole(ctx context.Context, role *rbacv1.Role) error {
	rules := role.Rules
	_, err := controllerutil.CreateOrUpdate(ctx, c.API, role, func() error { role.Rules = rules; return nil })
	return err
}

func (c *Client) addSubjects(ctx context.Context, binding *rbacv1.RoleBinding) error {
	wanted := slices.Clone(binding.Subjects)
	_, err := controllerutil.CreateOrUpdate(ctx, c.API, binding, func() error {
		for _, subject := range wanted {
			if !slices.Contains(binding.Subjects, subject) {
				binding.Subjects = append(binding.Subjects, subject)
			}
		}
		return nil
	})
	return err
}

func (c *Client) invite(ctx context.Context, host *config.Host, ttl time.Duration) (Invitation, error) {
	records := enrolment.Host(host.Name)
	if err := c.endAccess(ctx, EnrolledHost(host.Name)); err != nil {
		return Invitation{}, err
	}
	for _, obj := range slices.Concat(records.Access(), records.Invitation()) {
		if err := c.API.Create(ctx, obj); err != nil {
			return Invitation{}, err
		}
	}
	if err := c.setRevoked(ctx, host, false); err != nil {
		return Invitation{}, err
	}
	lasting := records.Token()
	if err := c.awaitToken(ctx, lasting); err != nil {
		return Invitation{}, err
	}
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(ttl.Seconds()))}}
	err := c.API.SubResource("token").Create(ctx, records.JoinAccount(), request)
	return Invitation{host, request.Status.Token, string(lasting.Data[corev1.ServiceAccountRootCAKey]), request.Status.ExpirationTimestamp.Time}, err
}
