// Package account looks up this machine's users and groups, as people name them to chown(1).
package account

import (
	"errors"
	"fmt"
	"math"
	"os/user"
	"strconv"
	"strings"
)

// An Account is a user, with the group that goes with it.
type Account struct {
	UID, GID uint32
	// Groups are all the groups that the user is a member of.
	Groups []uint32
	// Name and Home are empty for a user id that has no entry in /etc/passwd.
	Name, Home string
}

// Parse reads USER or USER:GROUP, each of which is a name or a number. Without a group, it takes the user's own.
func Parse(text string) (Account, error) {
	userName, groupName, _ := strings.Cut(strings.TrimSpace(text), ":")
	if userName == "" {
		return Account{}, errors.New("write a user, or a user and a group, such as postgres or 999:999")
	}
	a, err := lookUpUser(userName)
	if err != nil || groupName == "" {
		return a, err
	}
	if gid, err := ParseID(groupName); err == nil {
		a.GID = gid
		return a, nil
	}
	group, err := user.LookupGroup(groupName)
	if err != nil {
		return a, fmt.Errorf("there is no group %q in /etc/group; give its number instead", groupName)
	}
	a.GID, err = ParseID(group.Gid)
	return a, err
}

func lookUpUser(name string) (Account, error) {
	if uid, err := ParseID(name); err == nil {
		return ByID(uid), nil
	}
	entry, err := user.Lookup(name)
	if err != nil {
		return Account{}, fmt.Errorf("there is no user %q in /etc/passwd; give its number instead", name)
	}
	return fromEntry(entry)
}

// ByID returns the account of a user id. An id without an entry gets the group that has the same number.
func ByID(uid uint32) Account {
	if entry, err := user.LookupId(strconv.FormatUint(uint64(uid), 10)); err == nil {
		if a, err := fromEntry(entry); err == nil {
			return a
		}
	}
	return Account{UID: uid, GID: uid}
}

func fromEntry(entry *user.User) (a Account, err error) {
	a.Name, a.Home = entry.Username, entry.HomeDir
	if a.UID, err = ParseID(entry.Uid); err != nil {
		return a, err
	}
	if a.GID, err = ParseID(entry.Gid); err != nil {
		return a, err
	}
	groups, _ := entry.GroupIds() // A machine without /etc/group has no further groups.
	for _, group := range groups {
		if gid, err := ParseID(group); err == nil {
			a.Groups = append(a.Groups, gid)
		}
	}
	return a, nil
}

// ParseID reads the number of a user or a group. It refuses the largest, which means "unchanged" to the kernel.
func ParseID(text string) (uint32, error) {
	id, err := strconv.ParseUint(strings.TrimSpace(text), 10, 32)
	if err != nil || id == math.MaxUint32 {
		return 0, fmt.Errorf("%q is not a number from 0 to %d", text, uint32(math.MaxUint32-1))
	}
	return uint32(id), nil
}
