// Package thread lends out threads that may be moved into other namespaces.
package thread

import "runtime"

// The main thread cannot end, and /proc/self shows its namespaces, so it is kept
// for the main goroutine.
func init() { runtime.LockOSThread() }

// Disposable runs f on a thread that ends with it, so that nothing else ever runs
// in the state that f leaves.
func Disposable(f func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked, so the thread ends with this goroutine
		done <- f()
	}()
	return <-done
}
