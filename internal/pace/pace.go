// Package pace runs functions concurrently, with a limit so that they do not overload the machine. A function that is
// stuck soon stops counting against the limit, so that it cannot hold up the rest.
package pace

import (
	"sync"
	"time"
)

const (
	// slots is how many functions count against the limit at once.
	slots = 32
	// slotTimeout is how long a function may occupy a slot.
	slotTimeout = time.Second
)

// A Group runs functions in a limited number of slots. A slow function keeps running, but gives up its slot.
type Group struct {
	running chan struct{}
	all     sync.WaitGroup
}

// NewGroup returns an empty group.
func NewGroup() *Group { return &Group{running: make(chan struct{}, slots)} }

// Go waits for a free slot, and starts f.
func (g *Group) Go(f func()) {
	g.running <- struct{}{}
	freeSlot := sync.OnceFunc(func() { <-g.running })
	g.all.Go(func() {
		defer time.AfterFunc(slotTimeout, freeSlot).Stop()
		defer freeSlot()
		f()
	})
}

// Wait blocks until all functions have returned.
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
