package egress

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"
)

// ErrRefused means that the address is one that Perch never connects to.
var ErrRefused = errors.New("link-local and cloud metadata addresses are refused")

// dialTimeout is for one of a host's addresses, so that a dead one leaves time for the next.
const dialTimeout = 4 * time.Second

// metadata lists the clouds' credential services that lie outside the link-local ranges.
var metadata = []netip.Addr{
	netip.MustParseAddr("fd00:ec2::254"),   // AWS
	netip.MustParseAddr("fd00:ec2::23"),    // EKS Pod Identity
	netip.MustParseAddr("fd20:ce::254"),    // Google Cloud
	netip.MustParseAddr("168.63.129.16"),   // Azure
	netip.MustParseAddr("100.100.100.200"), // Alibaba Cloud
	netip.MustParseAddr("192.0.0.192"),     // Oracle Cloud
}

var nat64 = netip.MustParsePrefix("64:ff9b::/96")

func refused(addr netip.Addr) bool {
	addr = addr.WithZone("").Unmap()
	if nat64.Contains(addr) {
		addr = netip.AddrFrom4([4]byte(addr.AsSlice()[12:]))
	}
	return addr.IsLinkLocalUnicast() || addr.IsMulticast() || addr.IsUnspecified() || slices.Contains(metadata, addr)
}

func refusedHost(host string) bool {
	if addr, err := netip.ParseAddr(host); err == nil {
		return refused(addr)
	}
	return strings.EqualFold(strings.TrimSuffix(host, "."), "metadata.google.internal")
}

type guard struct {
	lookup func(ctx context.Context, network, host string) ([]netip.Addr, error)
	dial   func(ctx context.Context, network, address string) (net.Conn, error)
}

// dialContext connects to the very addresses that it checked, so a name cannot change its answer in between.
func (g guard) dialContext(ctx context.Context, network, address string) (net.Conn, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	addrs, err := g.lookup(ctx, "ip", host)
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(addrs, refused) {
		return nil, ErrRefused
	}
	failures := []error{errors.New("no address answered")}
	for _, addr := range addrs {
		attempt, cancel := context.WithTimeout(ctx, dialTimeout)
		conn, err := g.dial(attempt, network, net.JoinHostPort(addr.Unmap().String(), port))
		cancel()
		if err == nil {
			return conn, nil
		}
		failures = append(failures, err)
	}
	return nil, errors.Join(failures...)
}
