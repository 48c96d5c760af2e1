package cluster

import (
	"context"
	"fmt"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/ops"
)

// Pipelines lists the pipelines of a scope. It leaves out those that the person may not list.
func (v *Viewer) Pipelines(ctx context.Context, scope Scope) ([]config.Pipeline, error) {
	all, _, err := listIn(ctx, v, pipelineKind, scope, func(namespace string) ([]config.Pipeline, error) {
		var list config.PipelineList
		err := v.objects.List(ctx, &list, client.InNamespace(namespace))
		return list.Items, err
	})
	return all, unlessUnlistable(err)
}

// Pipeline reads one pipeline.
func (v *Viewer) Pipeline(ctx context.Context, namespace, name string) (*config.Pipeline, error) {
	p := &config.Pipeline{}
	return p, v.objects.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, p)
}

func approving(p *config.Pipeline) authorizationv1.ResourceAttributes {
	return authorizationv1.ResourceAttributes{Verb: config.PipelineApprove.Verb(), Group: config.GroupVersion.Group, Resource: "pipelines", Namespace: p.Namespace, Name: p.Name}
}

// MayApprove reports whether the person has the rights to approve a pipeline's releases.
func (v *Viewer) MayApprove(ctx context.Context, p *config.Pipeline) (bool, error) {
	return v.mayCommand(ctx, approving(p))
}

// ApproveRelease lets a release into a stage, as the command line would. shown is the UID of the pipeline that the person was looking at.
func (v *Viewer) ApproveRelease(ctx context.Context, p *config.Pipeline, shown types.UID, release int64, stage string) error {
	// The admission webhook sees only the dashboard's own rights, so the person's are checked here.
	if err := v.require(ctx, approving(p)); err != nil {
		return err
	}
	if shown != p.UID {
		return fmt.Errorf("the page showed an earlier pipeline named %s, so nothing was changed: look at this one first", p.Name)
	}
	actions, err := ops.Connect(v.connection, p.Namespace)
	if err != nil {
		return err
	}
	command, err := actions.GiveCommand(ctx, p, config.PipelineCommand{Action: config.PipelineApprove, Release: release, Stage: stage})
	if err != nil {
		return err
	}
	const patience = 3 * time.Second
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	_, _ = actions.AwaitCommand(ctx, p, command) // The approval is stored, and the next page shows what has come of it.
	return nil
}
