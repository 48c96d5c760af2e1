package rollout

import (
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"
)

func TestOnlyFluxSaysWhatItHasApplied(t *testing.T) {
	const listed = "status: {inventory: {entries: [{id: shop_cart_apps_Deployment}, {id: shop_checkout_apps_Deployment, v: v1}]}}"
	for manifest, want := range map[string]bool{
		listed: true,
		listed + ", spec: {kubeConfig: {secretRef: {name: other-cluster}}}":                            false,
		"status: {inventory: {entries: [{id: bank_checkout_apps_Deployment}]}}":                        false,
		"status: {inventory: {entries: [{id: shop_checkout__Service}]}, history: [{namespace: shop}]}": false,
		"status: {history: [{namespace: shop}]}":                                                       true,
		"status: {history: [{namespace: bank}, {namespace: shop}]}":                                    false,
		"status: {inventory: 3}": false,
		"status: {}":             false,
	} {
		applier := &unstructured.Unstructured{}
		if err := yaml.Unmarshal([]byte("{kind: HelmRelease, "+manifest+"}"), applier); err != nil {
			t.Fatal(err)
		}
		if got := hasApplied(applier, schema.GroupKind{Group: "apps", Kind: "Deployment"}, client.ObjectKey{Namespace: "shop", Name: "checkout"}); got != want {
			t.Errorf("%s: got %t", manifest, got)
		}
	}
}
