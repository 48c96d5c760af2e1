package ops

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/kube/enrolment"
	"github.com/perch-delivery/perch/internal/kube/keys"
)

// MemberClusters lists the hub's members, in order of name.
func (c *Client) MemberClusters(ctx context.Context) ([]config.MemberCluster, error) {
	var list config.MemberClusterList
	err := c.API.List(ctx, &list)
	return list.Items, err
}

// ClusterID tells one cluster from another.
func (c *Client) ClusterID(ctx context.Context) (string, error) {
	system := &corev1.Namespace{}
	err := c.API.Get(ctx, client.ObjectKey{Name: metav1.NamespaceSystem}, system)
	return string(system.UID), err
}

// Enrol makes a member's records on the hub, and returns the Secret that has its token. id is its ClusterID, or empty if that is not known.
// Repeating it adds labels, and keeps the token. After a revocation there is a new one.
func (c *Client) Enrol(ctx context.Context, name, id string, set labels.Set) (*corev1.Secret, error) {
	member, err := c.recordMember(ctx, name, id, set)
	if err != nil {
		return nil, err
	}
	if err := c.ownNamespace(ctx, enrolment.Namespace(member), "cluster"); err != nil {
		return nil, err
	}
	if member.Spec.Revoked {
		// A revocation that was interrupted, or made by hand, has left the old token.
		if err := c.endAccess(ctx, EnrolledCluster(name)); err != nil {
			return nil, err
		}
	}
	for _, obj := range append([]client.Object{enrolment.Lease(name), enrolment.Role(name)}, enrolment.Access(name)...) {
		if err := client.IgnoreAlreadyExists(c.API.Create(ctx, obj)); err != nil {
			return nil, err
		}
	}
	if err := c.setRevoked(ctx, member, false); err != nil {
		return nil, err
	}
	token := enrolment.Token(name)
	return token, c.awaitToken(ctx, token)
}

func (c *Client) awaitToken(ctx context.Context, token *corev1.Secret) error {
	if err := poll(ctx, func(ctx context.Context) (bool, error) {
		err := c.API.Get(ctx, client.ObjectKeyFromObject(token), token)
		return len(token.Data[corev1.ServiceAccountTokenKey]) > 0, err
	}); err != nil {
		return fmt.Errorf("the hub has put no token into Secret %s/%s: %w", token.Namespace, token.Name, err)
	}
	return nil
}

func (c *Client) recordMember(ctx context.Context, name, id string, set labels.Set) (member *config.MemberCluster, err error) {
	err = retryOnConflict(func() error {
		member = &config.MemberCluster{ObjectMeta: metav1.ObjectMeta{Name: name}}
		_, err := controllerutil.CreateOrUpdate(ctx, c.API, member, func() error {
			if known := member.Annotations[keys.MemberID]; id != "" && known != "" && known != id && !member.Spec.Revoked {
				return fmt.Errorf("another cluster is enrolled as %s: choose another name, or first run perch cluster revoke %s%s", name, name, c.Scope)
			}
			if id != "" {
				metav1.SetMetaDataAnnotation(&member.ObjectMeta, keys.MemberID, id)
			}
			if member.Labels == nil {
				member.Labels = map[string]string{}
			}
			maps.Copy(member.Labels, set)
			return nil
		})
		return err
	})
	return member, err
}

// ownNamespace creates the namespace of a cluster's or a host's records. It refuses one that someone else has made, since they could answer there.
func (c *Client) ownNamespace(ctx context.Context, namespace *corev1.Namespace, noun string) error {
	if err := c.API.Create(ctx, namespace); !apierrors.IsAlreadyExists(err) {
		return err
	}
	stored := &corev1.Namespace{}
	switch err := c.API.Get(ctx, client.ObjectKeyFromObject(namespace), stored); {
	case err != nil:
		return err
	case stored.DeletionTimestamp != nil:
		return fmt.Errorf("the hub's namespace %s is being deleted: try again once it is gone", stored.Name)
	case !slices.ContainsFunc(stored.OwnerReferences, func(o metav1.OwnerReference) bool { return o.UID == namespace.OwnerReferences[0].UID }):
		return fmt.Errorf("the hub has a namespace %s that is not this %s's: delete it, or choose another name", stored.Name, noun)
	}
	return nil
}

// AgentCredentials reads what the client's namespace has for its agent. They are empty if the cluster is not enrolled.
func (c *Client) AgentCredentials(ctx context.Context) (enrolment.Credentials, error) {
	if err := c.API.Get(ctx, client.ObjectKey{Name: c.Namespace}, &corev1.Namespace{}); apierrors.IsNotFound(err) {
		return enrolment.Credentials{}, fmt.Errorf("it has no namespace %s: install Perch there with delivery.enabled and agent.enabled, or give --member-namespace", c.Namespace)
	} else if err != nil {
		return enrolment.Credentials{}, err
	}
	secret, err := optional[corev1.Secret](ctx, c, enrolment.Name)
	if secret == nil {
		return enrolment.Credentials{}, err
	}
	credentials, _ := enrolment.Read(secret) // Enrolling repairs one that is not whole.
	return credentials, nil
}

// StoreAgentCredentials gives the agent in the client's namespace its credentials.
func (c *Client) StoreAgentCredentials(ctx context.Context, credentials enrolment.Credentials) error {
	secret := credentials.Secret(c.Namespace)
	data := secret.Data
	_, err := controllerutil.CreateOrUpdate(ctx, c.API, secret, func() error { secret.Data = data; return nil })
	return err
}

// AwaitAgent waits until an agent renews its lease.
func (c *Client) AwaitAgent(ctx context.Context, name string, limit time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	first := enrolment.Lease(name)
	if err := c.API.Get(ctx, client.ObjectKeyFromObject(first), first); err != nil {
		return err
	}
	return poll(ctx, func(ctx context.Context) (bool, error) {
		lease := enrolment.Lease(name)
		err := c.API.Get(ctx, client.ObjectKeyFromObject(lease), lease)
		return !lease.Spec.RenewTime.Equal(first.Spec.RenewTime), err
	})
}
