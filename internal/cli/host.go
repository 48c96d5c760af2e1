package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"

	"github.com/perch-delivery/perch/internal/ops"
)

// HostOptions are the flags of perch host enrol.
type HostOptions struct {
	ops.HostEnrolment
	// Hub is the user's own connection. The agent uses its address and authority, unless HubURL gives another address.
	Hub    *rest.Config
	HubURL string
	// Quiet prints the token alone.
	Quiet bool
}

// The shortest life that Kubernetes gives a token, and the longest that is still short.
const minJoinTTL, maxJoinTTL = 10 * time.Minute, 24 * time.Hour

func (o *HostOptions) check() error {
	if o.TTL < minJoinTTL || o.TTL > maxJoinTTL {
		return errors.New("--ttl: give from 10m to 24h")
	}
	if o.Address == "" {
		return nil
	}
	address, err := netip.ParseAddr(o.Address)
	if address = address.Unmap(); err != nil || address.Zone() != "" || !address.IsGlobalUnicast() && !address.IsLoopback() {
		return errors.New("--address: give the IP address at which the gateway reaches the host, with no port")
	}
	o.Address = address.String()
	return nil
}

// EnrolHost enrols a host, and prints the command that joins it.
func (s *Session) EnrolHost(ctx context.Context, name string, options HostOptions) error {
	credentials, err := EnrolOptions{Hub: options.Hub, HubURL: options.HubURL}.credentials(name)
	if err := cmp.Or(err, options.check()); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	invitation, err := s.Client.EnrolHost(ctx, name, options.HostEnrolment)
	if err != nil {
		return err
	}
	if credentials.Token = invitation.Token; options.Hub.Insecure {
		credentials.CA = invitation.CA // An agent always checks whom it gives its token.
	}
	switch again := "perch host revoke " + name + s.clusterFlags(); {
	case invitation.Token == "" && options.Quiet:
		return fmt.Errorf("host %s has joined already: for a new token, first run %s", name, again)
	case invitation.Token == "":
		s.say("Host %s has joined already, and its records are up to date. For a new token, first run: %s", name, again)
	case options.Quiet:
		s.say("%s", credentials.Encode())
	default:
		s.sayJoin(invitation, credentials.Encode())
	}
	return nil
}

func (s *Session) sayJoin(invitation ops.Invitation, token string) {
	host, allow := invitation.Host, ""
	for _, namespace := range host.Spec.Namespaces {
		allow += " --allow " + namespace + "=USER"
	}
	s.say("Host %s is enrolled. Run this on it before %s. It works once.", host.Name, invitation.Expires.Local().Format(time.DateTime))
	s.say("")
	s.say("  sudo perch agent join%s %s", allow, token)
	s.say("")
	if allow == "" {
		s.say("No namespace may use the host yet: enrol it again with --allow NAMESPACE.")
	} else {
		s.say("In place of USER, name the account that the namespace's programs run as.")
	}
}

// RevokeHost ends a host's access.
func (s *Session) RevokeHost(ctx context.Context, name string) error {
	if err := s.Client.Revoke(ctx, ops.EnrolledHost(name)); err != nil {
		return err
	}
	s.say("Host %s is revoked, and leaves every Service. What runs there is not stopped, and it keeps the secrets that it was given.", name)
	s.say("Enrol it again, or delete its records: kubectl delete host %s%s", name, s.clusterFlags())
	return nil
}

// ListHosts lists the hosts.
func (s *Session) ListHosts(ctx context.Context, format Format) error {
	hosts, err := s.Hosts(ctx)
	switch {
	case err != nil:
		return err
	case format != "":
		return s.list(format, pointers(hosts))
	case len(hosts) == 0:
		s.say("No host is enrolled: perch host enrol does that.")
		return nil
	}
	rows := [][]string{{"NAME", "ADDRESS", "CONTACT", "SINCE", "NAMESPACES", "LABELS"}}
	for _, h := range hosts {
		since := ""
		if h.Status.Since != nil {
			since = h.Status.Since.Local().Format(time.DateTime)
		}
		rows = append(rows, []string{h.Name, h.Spec.Address, cmp.Or(string(h.Status.Contact), "Not joined"), since, strings.Join(h.Spec.Namespaces, ","), labels.Set(h.Labels).String()})
	}
	s.table(rows)
	return nil
}
