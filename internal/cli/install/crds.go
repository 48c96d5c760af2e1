package install

import (
	"context"
	"fmt"
	"time"

	chart "helm.sh/helm/v4/pkg/chart/v2"
	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/perch-delivery/perch/deploy/crds"
)

func crdNamed(name string) *apiextensionsv1.CustomResourceDefinition {
	return &apiextensionsv1.CustomResourceDefinition{ObjectMeta: metav1.ObjectMeta{Name: name}}
}

// checkNotOlder refuses to take a field out of a CRD, since stored objects would lose it.
func (i *Installation) checkNotOlder(ctx context.Context) error {
	all, err := crds.All()
	if err != nil {
		return err
	}
	for _, own := range all {
		live := crdNamed(own.Name)
		if err := i.get(ctx, live); apierrors.IsNotFound(err) {
			continue
		} else if err != nil {
			return err
		}
		if unknown := crds.Lacking(*live, own); unknown != "" {
			return fmt.Errorf("the cluster's %s is newer than this program, which would delete its %s from stored objects: use the newer perch, or go back with helm rollback", own.Name, unknown)
		}
	}
	return nil
}

// applyCRDFiles does what Helm does only for a new CRD. It returns once the kinds are served.
func (i *Installation) applyCRDFiles(ctx context.Context, perch *chart.Chart) error {
	var names []string
	for _, file := range perch.CRDObjects() {
		crd := &unstructured.Unstructured{}
		if err := yaml.Unmarshal(file.File.Data, crd); err != nil {
			return err
		}
		if err := i.client.Apply(ctx, client.ApplyConfigurationFromUnstructured(crd), client.FieldOwner(helmManager), client.ForceOwnership); err != nil {
			return err
		}
		names = append(names, crd.GetName())
	}
	for _, name := range names {
		if err := wait.PollUntilContextTimeout(ctx, pollInterval, time.Minute, true, func(ctx context.Context) (bool, error) {
			crd := crdNamed(name)
			if err := i.get(ctx, crd); err != nil || !apihelpers.IsCRDConditionTrue(crd, apiextensionsv1.Established) {
				return false, err
			}
			// Discovery follows a moment later.
			_, err := i.client.RESTMapper().RESTMapping(schema.GroupKind{Group: crd.Spec.Group, Kind: crd.Spec.Names.Kind}, crd.Spec.Versions[0].Name)
			return err == nil, nil
		}); err != nil {
			return fmt.Errorf("waiting for %s to be served: %w", name, err)
		}
	}
	return nil
}

func (i *Installation) deleteCRDs(ctx context.Context) error {
	all, err := crds.All()
	if err != nil {
		return err
	}
	for _, crd := range all {
		if err := i.client.Delete(ctx, crdNamed(crd.Name)); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	for _, crd := range all {
		if err := wait.PollUntilContextCancel(ctx, pollInterval, true, func(ctx context.Context) (bool, error) {
			err := i.get(ctx, crdNamed(crd.Name))
			return apierrors.IsNotFound(err), client.IgnoreNotFound(err)
		}); err != nil {
			return fmt.Errorf("waiting for %s to go, which a finalizer on one of its objects may prevent: %w", crd.Name, err)
		}
	}
	return nil
}
