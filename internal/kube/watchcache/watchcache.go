// Package watchcache caches objects of the API server. A [Source] is one watch, and each [Map] keeps only what its
// reader picks from that watch's objects. Unlike an informer, a source never holds a whole list in memory, and it
// never lists from the API server's cache, which may be stale.
package watchcache

import (
	"context"
	"sync"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
)

// Object is any of the API's objects.
type Object interface {
	metav1.Object
	runtime.Object
}

// A Lister is the client of one kind, whose lists are of type L.
type Lister[L runtime.Object] interface {
	List(ctx context.Context, opts metav1.ListOptions) (L, error)
	Watch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error)
}

// A Source is one watch. Make all of its Maps before it is started.
type Source[T Object] struct {
	list          func(context.Context, metav1.ListOptions) (runtime.Object, error)
	watch         func(context.Context, metav1.ListOptions) (watch.Interface, error)
	fieldSelector string
	sinks         []sink[T]

	once sync.Once
	// synced is closed after the first list.
	synced chan struct{}
}

// A sink is a Map as its source sees it.
type sink[T Object] interface {
	put(key string, object T)
	drop(key string)
	Keys() []string
}

// Watch returns the source of the objects that match a field selector, which may be empty.
func Watch[T Object, L runtime.Object](client Lister[L], fieldSelector string) *Source[T] {
	list := func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
		return client.List(ctx, opts)
	}
	return &Source[T]{list: list, watch: client.Watch, fieldSelector: fieldSelector, synced: make(chan struct{})}
}

// Start watches until the context ends. The channel is closed after the first list.
func (s *Source[T]) Start(ctx context.Context) <-chan struct{} {
	var example T
	lw := pagedOnly{&cache.ListWatch{
		ListWithContextFunc: s.relist,
		WatchFuncWithContext: func(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
			opts.FieldSelector = s.fieldSelector
			return s.watch(ctx, opts)
		},
	}}
	reflector := cache.NewReflectorWithOptions(lw, example, reflectorStore[T]{s}, cache.ReflectorOptions{Name: "berth"})
	go reflector.RunWithContext(ctx)
	return s.synced
}

// Await waits for the channels that Start returned.
func Await(ctx context.Context, synced ...<-chan struct{}) error {
	for _, c := range synced {
		select {
		case <-c:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// pagedOnly keeps the reflector from gathering a streamed list in memory.
type pagedOnly struct{ *cache.ListWatch }

func (pagedOnly) IsWatchListSemanticsUnSupported() bool { return true }

// relist hands each page of a list to the sinks as it comes. It returns an empty list, which gives the reflector only
// the version from which to watch.
func (s *Source[T]) relist(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
	seen := map[string]bool{}
	for opts := (metav1.ListOptions{FieldSelector: s.fieldSelector, Limit: 500}); ; {
		page, err := s.list(ctx, opts)
		if err != nil {
			return nil, err
		}
		if err := meta.EachListItemWithAlloc(page, func(item runtime.Object) error {
			seen[keyOf(item.(T))] = true
			return reflectorStore[T]{s}.Add(item)
		}); err != nil {
			return nil, err
		}
		pageMeta, err := meta.ListAccessor(page)
		if err != nil {
			return nil, err
		}
		opts.Continue = pageMeta.GetContinue()
		if opts.Continue != "" {
			continue
		}
		s.dropAllBut(seen)
		s.once.Do(func() { close(s.synced) })
		return &metav1.List{ListMeta: metav1.ListMeta{ResourceVersion: pageMeta.GetResourceVersion()}}, nil
	}
}

// dropAllBut removes the objects that were deleted while there was no watch.
func (s *Source[T]) dropAllBut(listed map[string]bool) {
	for _, to := range s.sinks {
		for _, key := range to.Keys() {
			if !listed[key] {
				to.drop(key)
			}
		}
	}
}

func keyOf(object metav1.Object) string { return cache.MetaObjectToName(object).String() }

// A reflectorStore passes the reflector's events on to a source's sinks. It ignores the reflector's lists, since
// relist has delivered their objects already.
type reflectorStore[T Object] struct{ *Source[T] }

func (f reflectorStore[T]) Add(item any) error {
	object := item.(T)
	object.SetManagedFields(nil)
	key := keyOf(object)
	for _, to := range f.sinks {
		to.put(key, object)
	}
	return nil
}

func (f reflectorStore[T]) Delete(item any) error {
	for _, to := range f.sinks {
		to.drop(keyOf(item.(T)))
	}
	return nil
}

func (f reflectorStore[T]) Update(item any) error     { return f.Add(item) }
func (reflectorStore[T]) Replace([]any, string) error { return nil }
func (reflectorStore[T]) Resync() error               { return nil }
