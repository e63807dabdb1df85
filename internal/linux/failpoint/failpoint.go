// Package failpoint marks each journal write and each side effect, so that a test
// can kill the process just before and just after it. Without the build tag
// failpoints it does nothing. Write, ahead of the act:
//
//	defer failpoint.Around()()
package failpoint

// The variables that a build with the tag reads.
const (
	// Count is the number of the point, counting from 1, at which to die.
	Count = "BERTH_FAILPOINT"
	// Log is a file to which the place of that point is appended.
	Log = "BERTH_FAILPOINT_LOG"
)
