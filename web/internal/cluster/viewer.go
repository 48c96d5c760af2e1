// Package cluster reads and steers releases with the rights of one person.
package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/kube/keys"
	"github.com/perch-delivery/perch/internal/ops"
)

// A person's rights are cached only to decide which buttons and namespaces a page offers. Each read and write is still checked.
const (
	buttonsTTL = 3 * time.Second
	// namespacesTTL is longer, since finding them takes a request for each.
	namespacesTTL = 15 * time.Second
)

// Viewer is one person's connection to the cluster.
type Viewer struct {
	// Name is the signed-in user. It is empty for the dashboard's own credentials.
	Name string

	// person is nil for the dashboard's own credentials.
	person     *person
	connection *rest.Config
	objects    client.Client
	clientset  kubernetes.Interface
	// own has the dashboard's own credentials.
	own       *Viewer
	namespace string
	rights    *cache.LRUExpireCache
	// known has the places that the person has read.
	known *cache.LRUExpireCache
	// changes has what runs change, by their UIDs. Only own's is used.
	changes *cache.LRUExpireCache
}

// Connect returns a viewer with the connection's own rights. It uses the namespace if it may not list namespaces.
func Connect(connection *rest.Config, namespace string) (*Viewer, error) {
	v := &Viewer{
		connection: rest.CopyConfig(connection), namespace: namespace,
		rights: cache.NewLRUExpireCache(256), known: cache.NewLRUExpireCache(1024), changes: cache.NewLRUExpireCache(4096),
	}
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

// As returns a viewer that can do only what a user could.
func (v *Viewer) As(ctx context.Context, name string, groups []string) (*Viewer, error) {
	if name == "" {
		return nil, errors.New("a user without a name would have the dashboard's own rights")
	}
	// Without this right, commands would be signed with the dashboard's name. If the cluster does not answer, each page says so.
	if allowed, err := v.may(ctx, onRuns(keys.RelayVerb, "", "")); err == nil && !allowed {
		return nil, fmt.Errorf("the dashboard's own account may not act for you: give it the chart's ClusterRole perch-dashboard, which has the verb %q on rolloutruns", keys.RelayVerb)
	}
	server, _, err := rest.DefaultServerUrlFor(v.connection)
	if err != nil {
		return nil, err
	}
	// Each person's reviews have their own limit, so that one busy page slows no other.
	own, err := kubernetes.NewForConfig(v.connection)
	if err != nil {
		return nil, err
	}
	who := &person{name, slices.Concat(groups, []string{"system:authenticated"}), own.AuthorizationV1().SubjectAccessReviews()}
	connection := rest.CopyConfig(v.connection)
	connection.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return checked{who, strings.TrimSuffix(server.Path, "/"), next}
	})
	user, err := Connect(connection, v.namespace)
	if err != nil {
		return nil, err
	}
	user.Name, user.person, user.own = name, who, v
	return user, nil
}

func (v *Viewer) may(ctx context.Context, action authorizationv1.ResourceAttributes) (bool, error) {
	if v.person != nil {
		return v.person.may(ctx, action)
	}
	review, err := v.clientset.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, &authorizationv1.SelfSubjectAccessReview{
		Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &action},
	}, metav1.CreateOptions{})
	return err == nil && review.Status.Allowed, err
}

// require checks a right that the transport cannot derive from a request's path.
func (v *Viewer) require(ctx context.Context, action authorizationv1.ResourceAttributes) error {
	allowed, err := v.may(ctx, action)
	if err == nil && !allowed {
		return forbidden(action)
	}
	return err
}

func onRuns(verb, namespace, name string) authorizationv1.ResourceAttributes {
	return authorizationv1.ResourceAttributes{Verb: verb, Group: config.GroupVersion.Group, Resource: "rolloutruns", Namespace: namespace, Name: name}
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
	return v.mayCommand(ctx, onRuns(string(command), run.Namespace, run.Name))
}

// mayCommand asks for a command's own verb, and for patch, by which it is given.
func (v *Viewer) mayCommand(ctx context.Context, command authorizationv1.ResourceAttributes) (bool, error) {
	return remember(v, command, buttonsTTL, func() (bool, error) {
		patch := command
		patch.Verb = "patch"
		for _, action := range []authorizationv1.ResourceAttributes{patch, command} {
			if allowed, err := v.may(ctx, action); !allowed {
				return false, err
			}
		}
		return true, nil
	})
}

// Send sends a command to a run, as the command line would. shown is the UID of the run that the person was looking at,
// and step is the one to approve. It returns the run to show next, which after a retry is the new one.
func (v *Viewer) Send(ctx context.Context, command Command, run *config.RolloutRun, shown types.UID, step int32) (next string, err error) {
	if !slices.Contains([]Command{Approve, Abort, Retry}, command) {
		return "", errors.New("the commands are approve, abort and retry")
	}
	// The admission webhook sees only the dashboard's own rights, so the person's are checked here.
	if err := v.require(ctx, onRuns(string(command), run.Namespace, run.Name)); err != nil {
		return "", err
	}
	if shown != run.UID {
		return "", fmt.Errorf("the page showed an earlier run named %s, so nothing was changed: look at that run first", run.Name)
	}
	actions, err := ops.Connect(v.connection, run.Namespace)
	if err != nil {
		return "", err
	}
	actions.Scope = " -n " + run.Namespace
	actions.OnlyRun(run.UID)
	var retried ops.NextRun
	switch command {
	case Approve:
		_, _, err = actions.Approve(ctx, run.Spec.PolicyName, step)
	case Abort:
		_, err = actions.Abort(ctx, run.Spec.PolicyName)
	case Retry:
		retried, err = actions.Retry(ctx, run.Spec.PolicyName)
	}
	return cmp.Or(retried.Name, run.Name), err
}

// remember caches the answer to a question about the person's rights.
func remember[K comparable, T any](v *Viewer, key K, ttl time.Duration, ask func() (T, error)) (T, error) {
	if known, found := v.rights.Get(key); found {
		return known.(T), nil
	}
	answer, err := ask()
	if err == nil {
		v.rights.Add(key, answer, ttl)
	}
	return answer, err
}
