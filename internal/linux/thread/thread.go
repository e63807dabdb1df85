// Package thread runs a function on a throwaway OS thread, which the function may move into other namespaces.
package thread

import "runtime"

// The main thread cannot exit, and /proc/self shows its namespaces, so Disposable must never run on it. Locking it to
// the main goroutine ensures that.
func init() { runtime.LockOSThread() }

// Disposable runs f on a thread that ends with it, so that nothing else ever runs
// in the state that f leaves.
func Disposable(f func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // It is never unlocked, so the thread ends with this goroutine.
		done <- f()
	}()
	return <-done
}
