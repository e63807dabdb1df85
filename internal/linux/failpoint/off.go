//go:build !failpoints

package failpoint

// Around is a point, and returns another.
func Around() (after func()) { return func() {} }
