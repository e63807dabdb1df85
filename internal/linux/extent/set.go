package extent

import (
	"cmp"
	"slices"
)

// A Set is some of a file's bytes, as ranges that are in order and do not overlap.
type Set []Range

// SetOf returns the bytes that are in any of the ranges.
func SetOf(ranges ...Range) (s Set) {
	byOffset := func(a, b Range) int { return cmp.Compare(a.Offset, b.Offset) }
	for _, r := range slices.SortedFunc(slices.Values(ranges), byOffset) {
		if last := len(s) - 1; last >= 0 && r.Offset <= s[last].End() {
			s[last].Length = max(s[last].End(), r.End()) - s[last].Offset
		} else if r.Length > 0 {
			s = append(s, r)
		}
	}
	return s
}

// With returns the bytes that are in either set.
func (s Set) With(other Set) Set { return SetOf(slices.Concat(s, other)...) }

// Without returns the bytes that are not in the other set.
func (s Set) Without(other Set) (rest Set) {
	for _, r := range s {
		at := r.Offset
		for len(other) > 0 && other[0].End() <= at {
			other = other[1:]
		}
		for _, cut := range other {
			if cut.Offset >= r.End() {
				break
			} else if cut.Offset > at {
				rest = append(rest, Range{at, cut.Offset - at})
			}
			at = cut.End()
		}
		if at < r.End() {
			rest = append(rest, Range{at, r.End() - at})
		}
	}
	return rest
}

// Within returns the bytes that are in a range too.
func (s Set) Within(part Range) (inside Set) {
	for _, r := range s {
		if from, to := max(r.Offset, part.Offset), min(r.End(), part.End()); from < to {
			inside = append(inside, Range{from, to - from})
		}
	}
	return inside
}

// InBlocks returns the whole blocks of that size which have any of the set's bytes.
func (s Set) InBlocks(size int64) Set {
	widened := make([]Range, len(s))
	for i, r := range s {
		from := r.Offset / size * size
		widened[i] = Range{from, (r.End() - from + size - 1) / size * size}
	}
	return SetOf(widened...)
}

// Bytes counts the set's bytes.
func (s Set) Bytes() (bytes int64) {
	for _, r := range s {
		bytes += r.Length
	}
	return bytes
}
