// Package failpoint marks each journal write and each side effect, so that a test
// can kill the process just before and just after it. Without the build tag
// failpoints it does nothing. Put this line at the top of a function that has a side effect:
//
//	defer failpoint.Around()()
package failpoint

// The environment variables that a build with the tag reads.
const (
	// Count holds the number of the failure point at which the process kills itself, counting from 1.
	Count = "BERTH_FAILPOINT"
	// Log names a file to which the source location of that point is appended.
	Log = "BERTH_FAILPOINT_LOG"
)
