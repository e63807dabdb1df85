package watchcache

import (
	"maps"
	"slices"
	"sync"
)

// A Map holds a value for each object that was picked, by "namespace/name", or by name for a kind that has no
// namespace. Callers must not change the values. It is safe for concurrent use.
type Map[V any] struct {
	terms     func(*V) []string
	listeners []func(old, now *V)

	mu     sync.RWMutex
	values map[string]*V
	index  map[string][]*V
}

// Pick returns a map of what pick makes of each object. An object for which pick returns nil is left out. Terms, which
// may be nil, gives the index terms by which Find finds a value.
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

// OnChange has f called, in order, after each change. Old is nil for a new value, and now for a removed one.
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

// Find returns the values that have an index term.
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
