package rig

import (
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/e2e/lab"
)

// patience is how long a release may take.
const patience = 15 * time.Minute

// Serve deploys demo:v1 in a namespace, and sends it load for at most the given time.
func (c *Cluster) Serve(ctx context.Context, namespace string, rate float64, limit time.Duration) (*lab.Traffic, error) {
	app := lab.NewApp(namespace, "demo:v1")
	if err := c.CreateNamespace(ctx, namespace); err != nil {
		return nil, err
	}
	if err := c.Create(ctx, app.Objects()...); err != nil {
		return nil, err
	}
	return c.LoadWhenServed(ctx, lab.Load{Host: app.Host, Rate: rate, MaxDuration: limit})
}

// LoadWhenServed waits until one request succeeds, and then starts the load.
func (c *Cluster) LoadWhenServed(ctx context.Context, load lab.Load) (*lab.Traffic, error) {
	if err := Until(ctx, load.Host+" to answer", 2*time.Minute, func() (bool, error) { return !c.Send(ctx, load).Failed(), nil }); err != nil {
		return nil, err
	}
	return c.StartLoad(ctx, load), nil
}

// Attach applies a policy named checkout, written in YAML, and waits until it is ready.
func (c *Cluster) Attach(ctx context.Context, namespace, policy string) error {
	if _, err := c.Kubectl(ctx, policy, "-n", namespace, "apply", "-f", "-"); err != nil {
		return err
	}
	return Until(ctx, "the policy to attach", patience, func() (bool, error) {
		p := &config.RolloutPolicy{}
		err := c.Client.Get(ctx, client.ObjectKey{Namespace: namespace, Name: "checkout"}, p)
		return meta.IsStatusConditionTrue(p.Status.Conditions, config.ConditionReady), err
	})
}

// Release sets the image, and returns the policy's run of that number once it has ended.
func (c *Cluster) Release(ctx context.Context, namespace, image string, number int) (*config.RolloutRun, error) {
	if _, err := c.Kubectl(ctx, "", "-n", namespace, "set", "image", "deployment/checkout", "app="+image); err != nil {
		return nil, err
	}
	run := &config.RolloutRun{}
	return run, Until(ctx, "a verdict on "+image, patience, func() (bool, error) {
		err := c.Client.Get(ctx, client.ObjectKey{Namespace: namespace, Name: fmt.Sprint("checkout-", number)}, run)
		return run.Status.Phase.Ended() && len(run.Finalizers) == 0, client.IgnoreNotFound(err)
	})
}
