package volume

import "slices"

// A WipeMethod says how a released volume is emptied.
type WipeMethod string

// The methods. The empty one means the default for the kind of volume.
const (
	WipeRemove  WipeMethod = "remove"
	WipeZero    WipeMethod = "zero"
	WipeShred   WipeMethod = "shred"
	WipeDiscard WipeMethod = "discard"
	WipeQuick   WipeMethod = "quick"
)

// WipeMethods lists the built-in methods.
var WipeMethods = []WipeMethod{WipeRemove, WipeZero, WipeShred, WipeDiscard, WipeQuick}

// BuiltIn reports whether the method is Berth's own, not an operator's command.
func (m WipeMethod) BuiltIn() bool { return m == "" || slices.Contains(WipeMethods, m) }

// Overwrites reports whether the method does more than remove files.
func (m WipeMethod) Overwrites() bool { return m != "" && m != WipeRemove }
