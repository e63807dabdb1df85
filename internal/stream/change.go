package stream

import (
	"maps"
	"time"
)

// A changeKind says what a change does. The numbers are stored in streams, so they never change.
type changeKind uint8

const (
	endOfStream changeKind = 0

	// These apply to the image, or to the file that is open. They come in the order of their offsets.
	writeData  changeKind = 1
	writeZeros changeKind = 2

	// These apply to a name in the current directory, which at first is the top one.
	enterDirectory changeKind = 3 // It makes the directory if that is missing.
	leaveDirectory changeKind = 4 // The last one is for the top directory.
	openFile       changeKind = 5 // It makes the file if that is missing, and sets its length.
	closeFile      changeKind = 6
	makeSpecial    changeKind = 7 // This is a symbolic link, a device, a pipe or a socket.
	makeHardLink   changeKind = 8
	removeName     changeKind = 9
)

// A change is one step from the old contents to the new. Each kind uses only some of the fields.
type change struct {
	kind changeKind
	// offset and length are a range of the file. For openFile, length is that of the whole file.
	offset, length int64
	// data is valid only until the next change.
	data []byte
	name string
	// target is what a symbolic link says. For a hard link it is the path of the file's first name, from the top.
	target string
	// attributes are set when a directory is left, a file is closed, or a special file is made.
	attributes attributes
}

// The limits of a change.
const (
	maxData = 1 << 20
	// maxDepth is how deep directories may be nested. Each level keeps a few of them open.
	maxDepth = 2048
	// maxExtendedBytes is the most that the names and the values of one file's extended attributes may add up to.
	maxExtendedBytes = 1 << 20
)

// attributes are all that is kept of a file besides its name and its data.
type attributes struct {
	// mode has the file's type and its permissions, as stat(2) gives them.
	mode, uid, gid     uint32
	device             uint64
	modified, accessed time.Time
	// extended has the extended attributes, among which are the ACLs.
	extended map[string]string
}

// equal ignores the time of the last access, which merely reading a file changes.
func (a attributes) equal(b attributes) bool {
	return a.mode == b.mode && a.uid == b.uid && a.gid == b.gid && a.device == b.device &&
		a.modified.Equal(b.modified) && maps.Equal(a.extended, b.extended)
}

// A sink takes changes, one at a time.
type sink func(*change) error
