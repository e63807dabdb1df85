//go:build !failpoints

package failpoint

// Around does nothing in a build without the tag failpoints.
func Around() (after func()) { return func() {} }
