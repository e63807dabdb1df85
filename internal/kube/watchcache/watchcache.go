// Package watchcache keeps, for one watch of the API server, only what its readers
// pick from each object. Unlike an informer it never holds a whole list, and its
// first list is never served from a stale cache.
package watchcache

import (
	"context"
	"maps"
	"slices"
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
	list  func(context.Context, metav1.ListOptions) (runtime.Object, error)
	watch func(context.Context, metav1.ListOptions) (watch.Interface, error)
	only  string // a field selector
	sinks []sink[T]

	once   sync.Once
	synced chan struct{}
}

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
	return &Source[T]{list: list, watch: client.Watch, only: fieldSelector, synced: make(chan struct{})}
}

// Start watches until the context ends. The channel is closed after the first list.
func (s *Source[T]) Start(ctx context.Context) <-chan struct{} {
	var example T
	lw := pagedOnly{&cache.ListWatch{
		ListWithContextFunc: s.relist,
		WatchFuncWithContext: func(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
			opts.FieldSelector = s.only
			return s.watch(ctx, opts)
		},
	}}
	go cache.NewReflectorWithOptions(lw, example, feed[T]{s}, cache.ReflectorOptions{Name: "berth"}).RunWithContext(ctx)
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

// relist hands each page to the sinks as it comes, and gives the reflector only
// the version from which to watch.
func (s *Source[T]) relist(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
	seen := map[string]bool{}
	for opts := (metav1.ListOptions{FieldSelector: s.only, Limit: 500}); ; {
		page, err := s.list(ctx, opts)
		if err != nil {
			return nil, err
		}
		if err := meta.EachListItemWithAlloc(page, func(item runtime.Object) error {
			seen[keyOf(item.(T))] = true
			return feed[T]{s}.Add(item)
		}); err != nil {
			return nil, err
		}
		about, err := meta.ListAccessor(page)
		if err != nil {
			return nil, err
		}
		opts.Continue = about.GetContinue()
		if opts.Continue != "" {
			continue
		}
		for _, to := range s.sinks {
			for _, key := range to.Keys() {
				if !seen[key] {
					to.drop(key)
				}
			}
		}
		s.once.Do(func() { close(s.synced) })
		return &metav1.List{ListMeta: metav1.ListMeta{ResourceVersion: about.GetResourceVersion()}}, nil
	}
}

func keyOf(object metav1.Object) string { return cache.MetaObjectToName(object).String() }

// feed is a source as the reflector's store.
type feed[T Object] struct{ *Source[T] }

func (f feed[T]) Add(item any) error {
	object := item.(T)
	object.SetManagedFields(nil)
	key := keyOf(object)
	for _, to := range f.sinks {
		to.put(key, object)
	}
	return nil
}

func (f feed[T]) Delete(item any) error {
	for _, to := range f.sinks {
		to.drop(keyOf(item.(T)))
	}
	return nil
}

func (f feed[T]) Update(item any) error     { return f.Add(item) }
func (feed[T]) Replace([]any, string) error { return nil }
func (feed[T]) Resync() error               { return nil }

// A Map holds a value for each object that was picked, by "namespace/name" or
// name. Values must not be changed. It is safe for concurrent use.
type Map[V any] struct {
	terms     func(*V) []string
	listeners []func(old, now *V)

	mu     sync.RWMutex
	values map[string]*V
	index  map[string][]*V
}

// Pick returns a map of what pick makes of each object, leaving out nil. If terms
// is set, Find finds a value by each term that it gives.
func Pick[T Object, V any](s *Source[T], pick func(T) *V, terms func(*V) []string) *Map[V] {
	if terms == nil {
		terms = func(*V) []string { return nil }
	}
	m := &Map[V]{terms: terms, values: map[string]*V{}, index: map[string][]*V{}}
	s.sinks = append(s.sinks, picker[T, V]{m, pick})
	return m
}

// Whole is a pick that keeps each object as it is.
func Whole[T any](object *T) *T { return object }

type picker[T Object, V any] struct {
	*Map[V]
	pick func(T) *V
}

func (p picker[T, V]) put(key string, object T) { p.set(key, p.pick(object)) }
func (p picker[T, V]) drop(key string)          { p.set(key, nil) }

// OnChange has f called, in order, after each change. Either value may be nil.
// Call it before the source is started.
func (m *Map[V]) OnChange(f func(old, now *V)) { m.listeners = append(m.listeners, f) }

func (m *Map[V]) set(key string, now *V) {
	m.mu.Lock()
	old := m.values[key]
	if old != nil {
		delete(m.values, key)
		for _, term := range m.terms(old) {
			m.index[term] = slices.DeleteFunc(m.index[term], func(v *V) bool { return v == old })
			if len(m.index[term]) == 0 {
				delete(m.index, term)
			}
		}
	}
	if now != nil {
		m.values[key] = now
		for _, term := range m.terms(now) {
			m.index[term] = append(m.index[term], now)
		}
	}
	m.mu.Unlock()
	if old != nil || now != nil {
		for _, f := range m.listeners {
			f(old, now)
		}
	}
}

// Get returns a value, or nil.
func (m *Map[V]) Get(key string) *V {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.values[key]
}

// Find returns the values that have a term.
func (m *Map[V]) Find(term string) []*V {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return slices.Clone(m.index[term])
}

// Keys returns all keys, sorted.
func (m *Map[V]) Keys() []string {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return slices.Sorted(maps.Keys(m.values))
}

// All returns all values, in the order of their keys.
func (m *Map[V]) All() (all []*V) {
	for _, key := range m.Keys() {
		if v := m.Get(key); v != nil {
			all = append(all, v)
		}
	}
	return all
}
