package lab

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/perch-delivery/perch/e2e/lab/internal/loopback"
	"github.com/perch-delivery/perch/e2e/lab/internal/node"
	"github.com/perch-delivery/perch/e2e/lab/internal/pki"
)

// Options adjust a cluster. The zero value is ready to use.
type Options struct {
	// LogDir receives a log file per program, and is kept. By default the logs go away with the cluster.
	LogDir string
	// GatewayThrottle is the least time between two of Traefik's reloads: 100ms if zero. Traefik's own default is 2s.
	GatewayThrottle time.Duration
	// GatewayDefaultBuckets leaves Traefik its own four buckets of latency.
	GatewayDefaultBuckets bool
	// Traefik38 runs Traefik 3.8 in place of the pinned one. It is built on first use.
	Traefik38 bool
	// Audit has the API server record what ServiceAccounts write, for Writes.
	Audit bool
	// AuditReads has it record all their requests instead, for APIRequests.
	AuditReads bool
	// ScrapeInterval is Prometheus's: 1s if zero. ScrapeTargets are more exporters for it, as host:port.
	ScrapeInterval time.Duration
	ScrapeTargets  []string
}

// A Cluster is a running lab. Its methods may be called from several goroutines.
type Cluster struct {
	Kubeconfig string           // path of the administrator's kubeconfig
	Config     *rest.Config     // the administrator's; copy it before changing it
	Client     client.WithWatch // uncached; knows Kubernetes', Gateway API's and Perch's kinds

	PrometheusURL     string
	GatewayMetricsURL string // the page that Prometheus scrapes
	GatewayAddress    string // host:port for HTTPRoutes and GRPCRoutes, without TLS
	TLSAddress        string // host:port for TLSRoutes, passed through by server name
	LogDir            string

	dir       string
	audited   bool
	options   Options
	block     *loopback.Block
	at        addresses
	authority *pki.Authority
	serving   tls.Certificate
	node      *node.Node
	life      context.Context
	end       context.CancelFunc
	stop      sync.Once

	apiServer, controllerManager, prometheus *Process

	metricsAPI metricsAPI

	mu       sync.Mutex
	cleanups []func()
	tcpTaken int
}

type addresses struct {
	etcd, etcdPeer, apiServer netip.AddrPort
	kubelet, podMetrics       netip.AddrPort
	prometheus                netip.AddrPort
	http, tls, gatewayMetrics netip.AddrPort
	tcp                       [tcpListeners]netip.AddrPort
}

// Start brings a cluster up and returns once all of it works. ctx bounds the start, not the cluster's life: that ends
// with Stop or with this process, and either way no program or file is left behind.
func Start(ctx context.Context, options Options) (*Cluster, error) {
	log.SetLogger(logr.Discard()) // With none, a client made after a long build or install prints a stack trace.
	// All the cluster's programs are installed together, and the time that takes is not part of the limit below.
	if _, err := Program(ctx, "etcd"); err != nil {
		return nil, err
	}
	if _, err := Program(ctx, options.gateway()); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, 3*time.Minute)
	defer cancel()

	c := &Cluster{LogDir: options.LogDir, audited: options.Audit || options.AuditReads, options: options}
	c.life, c.end = context.WithCancel(context.Background())
	for _, step := range []func(context.Context) error{
		c.makeDirectories,
		c.claimAddresses,
		c.makeCredentials,
		c.startPrometheus, // first, since it takes five seconds to find its targets
		c.startAPIServer,
		c.installCRDs,
		c.startControllerManager, // after the CRDs, or the garbage collector would not know them for 30 seconds
		c.startNode,
		func(ctx context.Context) error {
			return c.startGateway(ctx, cmp.Or(options.GatewayThrottle, 100*time.Millisecond))
		},
		c.awaitControllers,
		c.awaitScrapes,
	} {
		if err := step(ctx); err != nil {
			c.Stop()
			return nil, fmt.Errorf("start the lab: %w", err)
		}
	}
	return c, nil
}

// Stop ends every load, pod and program, and removes the cluster's files. It may be called more than once.
func (c *Cluster) Stop() {
	c.stop.Do(func() {
		c.end()
		c.mu.Lock()
		cleanups := c.cleanups
		c.mu.Unlock()
		for _, cleanup := range slices.Backward(cleanups) {
			cleanup()
		}
	})
}

// FreeAddress returns a loopback host:port that no lab will use, for a program such as the controller to listen on.
func (c *Cluster) FreeAddress() (string, error) {
	address, err := c.block.FreePort()
	return address.String(), err
}

// FreeHost returns a loopback address that no pod has, for programs that must all listen on the same port.
func (c *Cluster) FreeHost() string { return c.block.PodIP().String() }

func (c *Cluster) onStop(cleanup func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.cleanups = append(c.cleanups, cleanup)
}

func (c *Cluster) makeDirectories(context.Context) (err error) {
	if c.dir, err = os.MkdirTemp("", "perch-lab-"); err != nil {
		return err
	}
	remove, err := removeOnExit(c.dir)
	if err != nil {
		return errors.Join(err, os.Remove(c.dir))
	}
	c.onStop(remove)
	c.LogDir = cmp.Or(c.LogDir, c.path("logs"))
	return os.MkdirAll(c.LogDir, 0o755)
}

func (c *Cluster) claimAddresses(context.Context) (err error) {
	if c.block, err = loopback.Claim(); err != nil {
		return err
	}
	c.onStop(c.block.Release)
	at := &c.at
	wanted := []*netip.AddrPort{&at.apiServer, &at.http, &at.tls, &at.prometheus, &at.etcd, &at.etcdPeer, &at.kubelet, &at.podMetrics, &at.gatewayMetrics}
	for i := range at.tcp {
		wanted = append(wanted, &at.tcp[i])
	}
	for _, address := range wanted {
		if *address, err = c.block.FreePort(); err != nil {
			return err
		}
	}
	c.GatewayMetricsURL = "http://" + at.gatewayMetrics.String() + "/metrics"
	c.PrometheusURL, c.GatewayAddress, c.TLSAddress = "http://"+at.prometheus.String(), at.http.String(), at.tls.String()
	return nil
}

func (c *Cluster) path(name string) string { return filepath.Join(c.dir, name) }

// launch runs one of the pinned programs, trading memory for CPU time.
func (c *Cluster) launch(ctx context.Context, name string, args ...string) (*Process, error) {
	path, err := Program(ctx, name)
	if err != nil {
		return nil, err
	}
	return c.Run(Command{Name: name, Path: path, Args: args, Env: []string{"GOGC=300"}})
}

// await tries check until it passes. It fails early if p, when there is one, ends.
func await(ctx context.Context, what string, p *Process, check func() error) error {
	var ended <-chan struct{}
	if p != nil {
		ended = p.Done()
	}
	for {
		err := check()
		if err == nil {
			return nil
		}
		select {
		case <-time.After(100 * time.Millisecond):
		case <-ended:
			return fmt.Errorf("%s ended:\n%s", p.command.Name, p.logTail())
		case <-ctx.Done():
			return fmt.Errorf("waiting for %s: %w; last: %w", what, ctx.Err(), err)
		}
	}
}
