// Package packed has an informer that keeps its objects encoded, and decodes them as they are read. That takes
// a fraction of the memory, and holds no pointers for the collector to follow.
package packed

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// A long list would be slow to decode at every read, so its objects stay decoded until they have not been listed for a sweep or two.
const (
	longList   = 32
	sweepEvery = 10 * time.Second
)

// NewInformer is toolscache.NewSharedIndexInformer with packed objects, which neither handlers nor readers see.
func NewInformer(source toolscache.ListerWatcher, kind runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
	i := informer{toolscache.NewSharedIndexInformer(source, kind, resync, unpacking(indexers))}
	_ = i.SetTransform(nil) // It fails only once the informer has started.
	return i
}

type informer struct{ toolscache.SharedIndexInformer }

func (i informer) SetTransform(transform toolscache.TransformFunc) error {
	return i.SharedIndexInformer.SetTransform(func(held any) (_ any, err error) {
		if _, done := held.(*item); done {
			return held, nil
		}
		if transform != nil {
			if held, err = transform(held); err != nil {
				return nil, err
			}
		}
		return pack(held.(client.Object)), nil
	})
}

func (i informer) Run(stop <-chan struct{}) { i.RunWithContext(wait.ContextForChannel(stop)) }

func (i informer) RunWithContext(ctx context.Context) {
	go wait.UntilWithContext(ctx, func(context.Context) {
		for _, held := range i.SharedIndexInformer.GetStore().List() {
			held.(*item).sweep()
		}
	}, sweepEvery)
	i.SharedIndexInformer.RunWithContext(ctx)
}

func (i informer) AddEventHandler(h toolscache.ResourceEventHandler) (toolscache.ResourceEventHandlerRegistration, error) {
	return i.SharedIndexInformer.AddEventHandler(handler{h})
}

func (i informer) AddEventHandlerWithResyncPeriod(h toolscache.ResourceEventHandler, period time.Duration) (toolscache.ResourceEventHandlerRegistration, error) {
	return i.SharedIndexInformer.AddEventHandlerWithResyncPeriod(handler{h}, period)
}

func (i informer) AddEventHandlerWithOptions(h toolscache.ResourceEventHandler, options toolscache.HandlerOptions) (toolscache.ResourceEventHandlerRegistration, error) {
	return i.SharedIndexInformer.AddEventHandlerWithOptions(handler{h}, options)
}

func (i informer) AddIndexers(indexers toolscache.Indexers) error {
	return i.SharedIndexInformer.AddIndexers(unpacking(indexers))
}

func (i informer) GetIndexer() toolscache.Indexer { return indexer{i.SharedIndexInformer.GetIndexer()} }

func (i informer) GetStore() toolscache.Store { return i.GetIndexer() }

func unpacking(indexers toolscache.Indexers) toolscache.Indexers {
	wrapped := toolscache.Indexers{}
	for name, index := range indexers {
		wrapped[name] = func(held any) ([]string, error) { return index(unpack(held)) }
	}
	return wrapped
}

type handler struct {
	next toolscache.ResourceEventHandler
}

func (h handler) OnAdd(held any, initial bool) { h.next.OnAdd(unpack(held), initial) }
func (h handler) OnUpdate(was, is any)         { h.next.OnUpdate(unpack(was), unpack(is)) }
func (h handler) OnDelete(held any)            { h.next.OnDelete(unpack(held)) }

// indexer is for reading: an informer's store has no other writer.
type indexer struct{ toolscache.Indexer }

func (x indexer) List() []any { return unpackAll(x.Indexer.List()) }

func (x indexer) Get(obj any) (any, bool, error) {
	held, found, err := x.Indexer.Get(obj)
	return unpack(held), found, err
}

func (x indexer) GetByKey(key string) (any, bool, error) {
	held, found, err := x.Indexer.GetByKey(key)
	return unpack(held), found, err
}

func (x indexer) Index(name string, obj any) ([]any, error) {
	held, err := x.Indexer.Index(name, obj)
	return unpackAll(held), err
}

func (x indexer) ByIndex(name, value string) ([]any, error) {
	held, err := x.Indexer.ByIndex(name, value)
	return unpackAll(held), err
}
