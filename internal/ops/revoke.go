package ops

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/kube/enrolment"
	"github.com/perch-delivery/perch/internal/text/suggest"
)

// Enrolled is a member cluster or a host, as far as its access goes.
type Enrolled struct {
	noun   string
	record client.Object
	// all is an empty list of the record's kind.
	all client.ObjectList
	// access is in the order of creation.
	access []client.Object
}

// EnrolledCluster names a member cluster.
func EnrolledCluster(name string) Enrolled {
	return Enrolled{"cluster", &config.MemberCluster{ObjectMeta: metav1.ObjectMeta{Name: name}}, &config.MemberClusterList{}, enrolment.Access(name)}
}

// EnrolledHost names a host.
func EnrolledHost(name string) Enrolled {
	records := enrolment.Host(name)
	return Enrolled{"host", &config.Host{ObjectMeta: metav1.ObjectMeta{Name: name}}, &config.HostList{},
		slices.Concat([]client.Object{records.JoinAnswer()}, records.Invitation(), records.Access())}
}

// Revoke ends an agent's access. Its record stays: pipelines wait for a revoked cluster, and a revoked host leaves every Service.
func (c *Client) Revoke(ctx context.Context, e Enrolled) error {
	if err := c.setRevoked(ctx, e.record, true); apierrors.IsNotFound(err) {
		return c.notEnrolled(ctx, e)
	} else if err != nil {
		return err
	}
	return c.endAccess(ctx, e)
}

func (c *Client) notEnrolled(ctx context.Context, e Enrolled) error {
	var names []string
	if c.API.List(ctx, e.all) == nil { // The list only improves the message.
		_ = meta.EachListItem(e.all, func(item runtime.Object) error { names = append(names, item.(client.Object).GetName()); return nil })
	}
	fix := "perch " + e.noun + " list" + c.Scope + " shows none"
	if len(names) > 0 {
		fix = suggest.Fix(e.record.GetName(), names)
	}
	return fmt.Errorf("no %s is enrolled as %q: %s", e.noun, e.record.GetName(), fix)
}

func (c *Client) setRevoked(ctx context.Context, record client.Object, revoked bool) error {
	patch := `{"spec":{"revoked":null}}`
	if revoked {
		patch = `{"spec":{"revoked":true}}`
	}
	return c.API.Patch(ctx, record, client.RawPatch(types.MergePatchType, []byte(patch)))
}

func (c *Client) endAccess(ctx context.Context, e Enrolled) error {
	for _, obj := range slices.Backward(e.access) {
		if err := client.IgnoreNotFound(c.API.Delete(ctx, obj)); err != nil {
			return err
		}
	}
	return nil
}
