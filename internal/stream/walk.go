package stream

import (
	"fmt"
	"path"
	"slices"

	"golang.org/x/sys/unix"
)

// This file finds the changes to a tree.

var errTooDeep = fmt.Errorf("its directories are nested more than %d deep", maxDepth)

// A walker goes through the new tree and the old one side by side.
type walker struct {
	*comparer
	Difference
	sink sink

	// directories are those that the walker is in, below the top. Only the first entered of them have been announced,
	// so that a directory in which nothing has changed is not mentioned.
	directories []string
	entered     int
	changed     bool

	// firstNames has the new files that have several names.
	firstNames map[inode]firstName
	// reused has the old files with several names that have become a new file. Each can become only one.
	reused map[inode]bool
}

type firstName struct {
	path string
	// old is the old file that has been changed into this one, or the zero value.
	old inode
}

func newWalker(c *comparer, to sink, d Difference) *walker {
	return &walker{
		comparer: c, sink: to, Difference: d,
		firstNames: map[inode]firstName{}, reused: map[inode]bool{},
	}
}

// emit passes a change on, after entering the directories that lead to it.
func (w *walker) emit(c *change) error {
	for ; w.entered < len(w.directories); w.entered++ {
		if err := w.sink(&change{kind: enterDirectory, name: w.directories[w.entered]}); err != nil {
			return err
		}
	}
	w.changed = true
	return w.sink(c)
}

// directory emits the changes to a directory, whose name and path are empty for the top one.
func (w *walker) directory(v versions, name, dirPath string) error {
	if name != "" {
		w.directories = append(w.directories, name)
		defer func() {
			w.directories = w.directories[:len(w.directories)-1]
			w.entered = min(w.entered, len(w.directories))
		}()
	}
	if len(w.directories) > maxDepth {
		return errTooDeep
	}
	now, same, err := w.compareAttributes(v)
	if err != nil {
		return err
	}
	names, err := v.new.names()
	if err != nil {
		return err
	}
	oldNames, err := v.old.names()
	if err != nil {
		return err
	}
	slices.Sort(names)
	slices.Sort(oldNames)
	for _, old := range oldNames { // Removals come first, since they make room.
		if _, stays := slices.BinarySearch(names, old); stays {
			continue
		}
		if err := w.emit(&change{kind: removeName, name: old}); err != nil {
			return err
		}
	}
	for _, child := range names {
		if err := w.child(v, child, path.Join(dirPath, child)); err != nil {
			return err
		}
	}
	// A change inside it has altered the copy's time, which must be set again.
	if touched := w.changed && w.entered == len(w.directories); same && !touched {
		return nil
	}
	return w.emit(&change{kind: leaveDirectory, attributes: now})
}

// compareAttributes returns the attributes of the new version, and whether the old one has them too.
func (w *walker) compareAttributes(v versions) (now attributes, same bool, err error) {
	if now, err = v.new.attributes(); err != nil || v.old == nil {
		return now, false, err
	}
	before, err := v.old.attributes()
	if w.IgnoreDirectoryTimes && v.new.is(unix.S_IFDIR) {
		before.modified = now.modified
	}
	if _, labelled := now.extended[seLinuxLabel]; !labelled {
		delete(before.extended, seLinuxLabel)
	}
	return now, now.equal(before), err
}

func (w *walker) child(parent versions, name, childPath string) (err error) {
	var v versions
	if v.new, err = parent.new.below(name); err == nil {
		v.old, err = parent.old.below(name)
	}
	if err == nil {
		v.twin, err = parent.twin.below(name)
	}
	defer v.close()
	if err == nil {
		err = w.meter(0, 0)
	}
	switch {
	case err != nil:
		return err
	case v.new == nil: // It has just been removed.
		return w.makeWay(v, name)
	}
	if first, isLink := w.firstNames[v.new.inode()]; isLink && !v.new.is(unix.S_IFDIR) {
		return w.hardLink(v, name, first)
	}
	if v, err = w.reuseOrRemove(v, name); err != nil {
		return err
	}
	if v.new.is(unix.S_IFDIR) {
		return w.directory(v, name, childPath)
	}
	w.noteLinks(v, childPath)
	if v.new.is(unix.S_IFREG) {
		return w.file(v, name, childPath)
	}
	return w.special(v, name)
}

// makeWay removes the old version, if there is one.
func (w *walker) makeWay(v versions, name string) error {
	if v.old == nil {
		return nil
	}
	return w.emit(&change{kind: removeName, name: name})
}

// reuseOrRemove returns the versions to compare. If the old one cannot be changed into the new, it is removed.
func (w *walker) reuseOrRemove(v versions, name string) (versions, error) {
	fileType := v.new.stat.Mode & unix.S_IFMT
	reusable := v.old.is(fileType) && !w.reused[v.old.inode()]
	if isSpecial := fileType != unix.S_IFDIR && fileType != unix.S_IFREG; reusable && isSpecial {
		var err error
		if reusable, err = w.sameSpecial(v); err != nil {
			return v, err
		}
	}
	if !reusable {
		return versions{new: v.new}, w.makeWay(v, name)
	} else if !v.twin.is(fileType) {
		v.twin = nil
	}
	return v, nil
}

func (w *walker) sameSpecial(v versions) (bool, error) {
	_, same, err := w.compareAttributes(v)
	if !same || err != nil {
		return false, err
	}
	now, err := v.new.linkTarget()
	if err != nil {
		return false, err
	}
	before, err := v.old.linkTarget()
	return now == before, err
}

func (w *walker) noteLinks(v versions, filePath string) {
	first := firstName{path: filePath}
	if v.old != nil {
		first.old = v.old.inode()
	}
	if v.old != nil && v.old.stat.Nlink > 1 {
		w.reused[first.old] = true
	}
	if v.new.stat.Nlink > 1 {
		w.firstNames[v.new.inode()] = first
	}
}

func (w *walker) hardLink(v versions, name string, first firstName) error {
	if linkedAlready := v.old != nil && v.old.inode() == first.old; linkedAlready {
		return nil
	}
	if err := w.makeWay(v, name); err != nil {
		return err
	}
	return w.emit(&change{kind: makeHardLink, name: name, target: first.path})
}

func (w *walker) special(v versions, name string) (err error) {
	if unchanged := v.old != nil; unchanged {
		return nil
	}
	c := &change{kind: makeSpecial, name: name}
	if c.attributes, err = v.new.attributes(); err != nil {
		return err
	}
	if c.target, err = v.new.linkTarget(); err != nil {
		return err
	}
	return w.emit(c)
}

// file opens a regular file at the receiver only if something about it has changed.
func (w *walker) file(v versions, name, filePath string) error {
	now, same, err := w.compareAttributes(v)
	if err != nil {
		return err
	}
	if same && v.old.stat.Size == v.new.stat.Size && w.Only.limits() && !w.Only.files[filePath] {
		return w.meter(v.new.dataBytes(), 0)
	}
	f, err := openFiles(v)
	if err != nil {
		return err
	}
	defer f.close()
	opened := false
	open := func() error {
		if opened {
			return nil
		}
		opened = true
		return w.emit(&change{kind: openFile, name: name, length: f.size})
	}
	if err := w.compareCounting(f, v.new.dataBytes(), func(c *change) error {
		if err := open(); err != nil {
			return err
		}
		return w.emit(c)
	}); err != nil {
		return err
	}
	if !opened && same && v.old.stat.Size == f.size {
		return nil
	}
	if err := open(); err != nil {
		return err
	}
	return w.emit(&change{kind: closeFile, attributes: now})
}

// compareCounting is compare for a file that counts as so many bytes of work, however much of it has to be read.
func (w *walker) compareCounting(f *files, work int64, emit sink) error {
	c := *w.comparer
	c.meter = func(done, written int64) error {
		done = min(done, work)
		work -= done
		return w.meter(done, written)
	}
	if err := c.compare(f, emit); err != nil {
		return err
	}
	return w.meter(work, 0)
}
