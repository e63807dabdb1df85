// Package pace runs work side by side without swamping the machine, and without
// letting what is stuck hold up the rest.
package pace

import (
	"sync"
	"time"
)

const (
	places = 32
	// patience is how long a function keeps its place.
	patience = time.Second
)

// A Group runs functions, only some of them at once. A slow one goes on, but soon
// gives up its place.
type Group struct {
	running chan struct{}
	all     sync.WaitGroup
}

// NewGroup returns an empty group.
func NewGroup() *Group { return &Group{running: make(chan struct{}, places)} }

// Go waits for a place, and starts f.
func (g *Group) Go(f func()) {
	g.running <- struct{}{}
	leave := sync.OnceFunc(func() { <-g.running })
	g.all.Go(func() {
		defer time.AfterFunc(patience, leave).Stop()
		defer leave()
		f()
	})
}

// Wait returns once all functions have.
func (g *Group) Wait() { g.all.Wait() }

// Each runs f on all items in a group, and returns their errors in the same order.
func Each[T any](items []T, f func(T) error) []error {
	errs, group := make([]error, len(items)), NewGroup()
	for i, item := range items {
		group.Go(func() { errs[i] = f(item) })
	}
	group.Wait()
	return errs
}
