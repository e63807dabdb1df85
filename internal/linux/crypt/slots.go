package crypt

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/berth-storage/berth/internal/linux/tool"
)

// This file finds, adds and removes passphrases.

// DefaultMemory is how much memory it takes to derive a key from a passphrase, unless the operator has chosen another
// amount. With four passes over it, that is a little more than RFC 9106 recommends where memory is short.
const DefaultMemory = 64 << 20

// A Key is a passphrase, with the memory that may be spent on it.
type Key struct {
	Passphrase string
	// Memory is what a new slot is to take. No slot is tried that takes more than both this and DefaultMemory.
	Memory int64
}

// Format keeps the passphrase out of anything that is printed.
func (Key) Format(f fmt.State, _ rune) { fmt.Fprint(f, "a passphrase") }

// derivationArgs fixes the cost. Cryptsetup would otherwise measure the machine for seconds, and take up to 1 GiB.
func (k Key) derivationArgs() []string {
	return []string{
		"--pbkdf", "argon2id", "--pbkdf-memory", strconv.FormatInt(k.Memory>>10, 10),
		"--pbkdf-force-iterations", "4", "--pbkdf-parallel", "1",
	}
}

// A Slot is the number of one of a header's places for a passphrase.
type Slot int

func (s Slot) arg() string { return strconv.Itoa(int(s)) }

// ErrWrongKey means that a passphrase opens none of a header's slots.
var ErrWrongKey = errors.New("the passphrase is wrong")

// A CostlySlotError is ErrWrongKey for a header with a slot that was not tried, and that the key might open.
type CostlySlotError struct {
	slot      Slot
	memoryKiB int64
}

func (e *CostlySlotError) Error() string {
	return fmt.Sprintf("key slot %d was not tried, since it takes more memory than is allowed; set keyMemory to %dMi "+
		"in Berth's configuration", e.slot, (e.memoryKiB+1023)>>10)
}

func (*CostlySlotError) Unwrap() error { return ErrWrongKey }

// Find returns the slot that a key opens.
func (h *Header) Find(ctx context.Context, key Key) (Slot, error) {
	return h.unlock(ctx, key, "--test-passphrase", headerFile)
}

// unlock has cryptsetup open the header with each slot in turn, and returns the one that has worked.
func (h *Header) unlock(ctx context.Context, key Key, args ...string) (Slot, error) {
	const statusOfWrongKey = 2
	outcome, most := ErrWrongKey, max(key.Memory, DefaultMemory)
	for _, slot := range slices.Sorted(maps.Keys(h.Keyslots)) {
		if needed := h.Keyslots[slot].KDF.MemoryKiB; needed > most>>10 {
			outcome = &CostlySlotError{slot, needed}
			continue
		}
		open := []string{"open", "--type", "luks2", "--key-slot", slot.arg(), "--key-file", firstKeyFile}
		_, err := h.cryptsetup(ctx, []Key{key}, slices.Concat(open, args)...)
		if tool.ExitCode(err) != statusOfWrongKey {
			return slot, err
		}
	}
	return 0, outcome
}

// Opens reports whether a key is seen to open the header.
func (h *Header) Opens(ctx context.Context, key Key) bool {
	_, err := h.Find(ctx, key)
	return err == nil
}

// FreeSlot returns a slot that has no passphrase.
func (h *Header) FreeSlot() (Slot, error) {
	for slot := range Slot(slotCount) {
		if !h.Has(slot) {
			return slot, nil
		}
	}
	return 0, fmt.Errorf("all of its %d key slots are taken; free one with `cryptsetup luksKillSlot`", slotCount)
}

// Has reports whether a slot has a passphrase.
func (h *Header) Has(slot Slot) bool {
	_, taken := h.Keyslots[slot]
	return taken
}

// Add puts a passphrase into a free slot, durably. The present key must open the slot that is named with it.
func (h *Header) Add(ctx context.Context, present Key, in Slot, added Key, into Slot) error {
	_, err := h.cryptsetup(ctx, []Key{present, added}, slices.Concat([]string{
		"luksAddKey", "--key-file", firstKeyFile, "--key-slot", in.arg(), "--new-key-slot", into.arg(),
		headerFile, secondKeyFile,
	}, added.derivationArgs())...)
	if err == nil {
		err = h.file.Sync()
	}
	if err != nil {
		return err
	}
	return h.read(ctx)
}

// Remove erases a slot, durably. It does nothing unless the slot that is to stay has a passphrase too, so it never
// erases the last one.
func (h *Header) Remove(ctx context.Context, slot, staying Slot) error {
	if slot == staying || !h.Has(slot) || !h.Has(staying) {
		return nil
	}
	if _, err := h.cryptsetup(ctx, nil, "luksKillSlot", headerFile, slot.arg()); err != nil {
		return err
	}
	delete(h.Keyslots, slot)
	return h.file.Sync()
}
