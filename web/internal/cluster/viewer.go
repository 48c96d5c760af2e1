// Package cluster reads and steers releases with the rights of one person.
package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/cli"
)

// rightsLast is how long an answer about a person's rights shapes their pages.
// It grants nothing: the API server checks each read and write.
const rightsLast = 15 * time.Second

// Viewer is one person's connection to the cluster.
type Viewer struct {
	// Name is the signed-in user. It is empty for the dashboard's own credentials.
	Name string

	connection *rest.Config
	objects    client.Client
	clientset  kubernetes.Interface
	// own has the dashboard's own credentials.
	own       *Viewer
	namespace string
	rights    *cache.LRUExpireCache
}

// Connect returns the viewer that connection stands for. The namespace is where to look when none can be listed.
func Connect(connection *rest.Config, namespace string) (*Viewer, error) {
	v := &Viewer{connection: rest.CopyConfig(connection), namespace: namespace, rights: cache.NewLRUExpireCache(256)}
	v.own, v.connection.QPS, v.connection.Burst = v, 100, 200
	scheme := runtime.NewScheme()
	err := config.AddToScheme(scheme)
	if err != nil {
		return nil, err
	}
	if v.objects, err = client.New(v.connection, client.Options{Scheme: scheme}); err != nil {
		return nil, err
	}
	v.clientset, err = kubernetes.NewForConfig(v.connection)
	return v, err
}

// As returns a viewer that impersonates a user in every request.
func (v *Viewer) As(ctx context.Context, name string, groups []string) (*Viewer, error) {
	if name == "" {
		return nil, errors.New("a user without a name would have the dashboard's own rights")
	}
	connection := rest.CopyConfig(v.connection)
	connection.Impersonate = rest.ImpersonationConfig{UserName: name, Groups: groups}
	user, err := Connect(connection, v.namespace)
	if err != nil {
		return nil, err
	}
	user.Name, user.own = name, v
	// Anyone may ask who they are, so a refusal is of the impersonation. Later it would look like the user's own lack of rights.
	_, err = user.clientset.AuthenticationV1().SelfSubjectReviews().Create(ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	if apierrors.IsForbidden(err) {
		return nil, fmt.Errorf("the dashboard's own account may not act as you: %w", err)
	}
	return user, nil
}

// Policy reads one policy.
func (v *Viewer) Policy(ctx context.Context, namespace, name string) (*config.RolloutPolicy, error) {
	policy := &config.RolloutPolicy{}
	return policy, v.objects.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, policy)
}

// Run reads one run.
func (v *Viewer) Run(ctx context.Context, namespace, name string) (*config.RolloutRun, error) {
	run := &config.RolloutRun{}
	return run, v.objects.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, run)
}

// Command is something that a person can tell a run to do. Its value is its RBAC verb.
type Command string

// The commands that the dashboard offers.
const (
	Approve Command = "approve"
	Abort   Command = "abort"
	Retry   Command = "retry"
)

// May reports whether the person has the rights for a command.
func (v *Viewer) May(ctx context.Context, command Command, run *config.RolloutRun) (bool, error) {
	key := [3]string{string(command), run.Namespace, run.Name}
	return remember(v, key, func() (bool, error) {
		for _, verb := range []string{"patch", string(command)} {
			review, err := v.clientset.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, &authorizationv1.SelfSubjectAccessReview{
				Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &authorizationv1.ResourceAttributes{
					Verb: verb, Group: config.GroupVersion.Group, Resource: "rolloutruns", Namespace: run.Namespace, Name: run.Name,
				}},
			}, metav1.CreateOptions{})
			if err != nil || !review.Status.Allowed {
				return false, err
			}
		}
		return true, nil
	})
}

// Give gives a command to this very run, as the command line would. The step is the one to approve.
func (v *Viewer) Give(ctx context.Context, command Command, run *config.RolloutRun, step int32) error {
	session, err := cli.Connect(v.connection, run.Namespace, io.Discard)
	if err != nil {
		return err
	}
	session.Scope = " -n " + run.Namespace
	session.OnlyRun(run.Name)
	switch command {
	case Approve:
		return session.Approve(ctx, run.Spec.PolicyName, step)
	case Abort:
		return session.Abort(ctx, run.Spec.PolicyName)
	case Retry:
		return session.Retry(ctx, run.Spec.PolicyName)
	}
	return errors.New("the commands are approve, abort and retry")
}

func remember[K comparable, T any](v *Viewer, key K, ask func() (T, error)) (T, error) {
	if known, found := v.rights.Get(key); found {
		return known.(T), nil
	}
	answer, err := ask()
	if err == nil {
		v.rights.Add(key, answer, rightsLast)
	}
	return answer, err
}
