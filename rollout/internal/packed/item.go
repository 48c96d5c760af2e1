package packed

import (
	"encoding/json"
	"reflect"
	"sync/atomic"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// item is one version of one object.
type item struct {
	// The four are cut from one string. Small ones that stayed would each keep a span of the heap in use.
	namespace, name, version, encoded string
	kind                              reflect.Type
	// kept is dropped by the first sweep that finds the item unused since the one before.
	kept atomic.Pointer[runtime.Object]
	used atomic.Bool
	// whole is an object that would not read back, such as one with a date that is past the year 9999 in UTC.
	whole runtime.Object
}

// message is a built-in kind's protobuf form, which is half the size of its JSON and much faster to read.
type message interface {
	Marshal() ([]byte, error)
	Unmarshal([]byte) error
}

// asMessage goes by the type, since any other could inherit the methods from its metadata.
func asMessage(obj runtime.Object) (message, bool) {
	switch obj.(type) {
	case *appsv1.Deployment, *appsv1.ReplicaSet, *corev1.Service:
		return obj.(message), true
	}
	return nil, false
}

func pack(obj client.Object) *item {
	encode := func() ([]byte, error) { return json.Marshal(obj) }
	if m, ok := asMessage(obj); ok {
		encode = m.Marshal
	}
	encoded, err := encode()
	rest := obj.GetNamespace() + obj.GetName() + obj.GetResourceVersion() + string(encoded)
	cut := func(like string) (part string) {
		part, rest = rest[:len(like)], rest[len(like):]
		return part
	}
	it := &item{namespace: cut(obj.GetNamespace()), name: cut(obj.GetName()), version: cut(obj.GetResourceVersion()), kind: reflect.TypeOf(obj).Elem()}
	it.encoded = rest
	if _, unreadable := it.decode(); err != nil || unreadable != nil {
		it.whole = obj
	}
	return it
}

// GetObjectMeta gives an informer all that it reads itself.
func (it *item) GetObjectMeta() metav1.Object {
	return &metav1.ObjectMeta{Namespace: it.namespace, Name: it.name, ResourceVersion: it.version}
}

func (it *item) decode() (runtime.Object, error) {
	obj := reflect.New(it.kind).Interface().(runtime.Object)
	if m, ok := asMessage(obj); ok {
		return obj, m.Unmarshal([]byte(it.encoded))
	}
	return obj, json.Unmarshal([]byte(it.encoded), obj)
}

func (it *item) object() runtime.Object {
	if it.whole != nil {
		return it.whole
	}
	if obj := it.kept.Load(); obj != nil {
		return *obj
	}
	obj, _ := it.decode() // Packing has tried it.
	return obj
}

func (it *item) keep() {
	if it.used.Store(true); it.kept.Load() == nil {
		it.kept.Store(new(it.object()))
	}
}

func (it *item) sweep() {
	if !it.used.Swap(false) {
		it.kept.Store(nil)
	}
}

// unpack gives what an informer would have held in an item's place.
func unpack(held any) any {
	switch held := held.(type) {
	case *item:
		return held.object()
	case toolscache.DeletedFinalStateUnknown:
		held.Obj = unpack(held.Obj)
		return held
	}
	return held
}

func unpackAll(held []any) []any {
	for i := range held {
		if len(held) >= longList {
			held[i].(*item).keep()
		}
		held[i] = unpack(held[i])
	}
	return held
}
