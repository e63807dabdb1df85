package image

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/berth-storage/berth/internal/driver/pooled"
	"github.com/berth-storage/berth/internal/linux/crypt"
	"github.com/berth-storage/berth/internal/pool"
	"github.com/berth-storage/berth/internal/volume"
)

// This file finds, checks and changes the passphrase of an encrypted volume.

var _ volume.Rekeyer = (*Driver)(nil)

// A key is a passphrase, with the words for where it came from.
type key struct {
	crypt.Key
	origin string
}

func (d *Driver) newKey(passphrase volume.Passphrase, origin string) key {
	memory := cmp.Or(int64(d.Config.KeyMemory), crypt.DefaultMemory)
	return key{crypt.Key{Passphrase: string(passphrase), Memory: memory}, origin}
}

// keyOf returns the passphrase among a use's secrets, or else that in the volume's key file.
func (d *Driver) keyOf(v *volume.Volume, r pool.Record, secrets volume.Secrets) (key, error) {
	secret := strings.TrimSpace("Secret " + cmp.Or(v.KeySecret, r.Spec.KeySecret))
	if passphrase := secrets[volume.SecretPassphrase]; len(passphrase) > 0 {
		return d.newKey(volume.Passphrase(passphrase), "its "+secret), nil
	}
	if path := cmp.Or(v.KeyFile, r.Spec.KeyFile); path != "" {
		passphrase, err := volume.ReadKeyFile(path)
		return d.newKey(passphrase, "its key file "+path), err
	}
	switch {
	case len(secrets) > 0:
		return key{}, volume.Errorf(volume.ErrNoKey, "it is encrypted, and its %s has no passphrase under the name "+
			"%s; it has the entries %v", secret, volume.SecretPassphrase, secrets)
	case cmp.Or(v.KeySecret, r.Spec.KeySecret) != "":
		return key{}, volume.Errorf(volume.ErrNoKey, "it is encrypted, and the passphrase in its %s arrives only "+
			"when its first pod starts; if it has pods, stop all of them and start them again", secret)
	}
	return key{}, volume.Errorf(volume.ErrNoKey, "it is encrypted, and has no key; name one with `berth volume rekey "+
		"%s --key-file PATH`, or on a cluster in its PV's nodeStageSecretRef", cmp.Or(r.Spec.KnownAs(), v.Name))
}

// explain words a wrong passphrase for the user. It returns any other error as it is.
func (k key) explain(err error) error {
	if !errors.Is(err, crypt.ErrWrongKey) {
		return err
	}
	hint := "every byte counts, also a line break at the end, and this one has none"
	switch p := k.Passphrase; {
	case strings.HasPrefix(p, "\ufeff"), strings.HasPrefix(p, "\xff\xfe"), strings.HasPrefix(p, "\xfe\xff"):
		hint = "it starts with an editor's byte order mark, which counts as part of it"
	case strings.HasSuffix(p, "\r\n"):
		hint = "it ends with a Windows line break, which counts as part of it"
	case strings.HasSuffix(p, "\n"):
		hint = "it ends with a line break, which counts as part of it"
	}
	return volume.Errorf(volume.ErrNoKey, "%s does not open it, and nothing was changed: %w (%s)", k.origin, err, hint)
}

func errNoHeader(image string) error {
	return fmt.Errorf("%s should be encrypted, but %w; Berth never formats it again, so try `cryptsetup repair` on a "+
		"copy of it, or roll the volume back to a snapshot", image, crypt.ErrNoHeader)
}

// readHeader returns the header of an encrypted image, or nil if the image is still blank.
func readHeader(ctx context.Context, image string) (h *crypt.Header, err error) {
	blank, err := crypt.IsBlank(image)
	if errors.Is(err, crypt.ErrNoHeader) {
		return nil, errNoHeader(image)
	} else if err == nil && !blank {
		h, err = crypt.ReadHeader(ctx, image)
	}
	return h, err
}

// checkKeyFile fails if a new volume has a key file that does not open its draft. A copy needs no key, so a file that
// cannot be read just now is no failure.
func (d *Driver) checkKeyFile(ctx context.Context, v *volume.Volume, e pool.Entry, r pool.Record) error {
	k, missing := d.keyOf(v, r, nil)
	if !r.Spec.Encrypted() || missing != nil {
		return nil // The first mount reports it.
	}
	h, err := readHeader(ctx, e.Draft())
	if h == nil {
		return err
	}
	defer h.Close()
	_, err = h.Find(ctx, k.Key)
	return k.explain(err)
}

// keepPassphrases gives the copy of a snapshot the header that the snapshot's volume has now. Otherwise a passphrase
// that has been changed since, and is perhaps forgotten, would come back. It does nothing unless that volume is still
// beside the snapshot, and has the same key.
func keepPassphrases(ctx context.Context, draft, original string) error {
	present, _ := readHeader(ctx, original) // A rollback may be meant to mend just that header.
	if present == nil {
		return nil
	}
	defer present.Close()
	copied, err := readHeader(ctx, draft)
	if copied == nil {
		return err
	}
	defer copied.Close()
	if !present.SameKeyAs(copied) {
		return nil
	}
	return present.WriteInto(draft)
}

// AddKey implements volume.Rekeyer.
func (d *Driver) AddKey(ctx context.Context, v *volume.Volume, present, added volume.Passphrase) error {
	e, r, err := d.find(v)
	if err != nil {
		return err
	} else if !r.Spec.Encrypted() {
		return volume.Errorf(volume.ErrInvalid, "it is not encrypted; to encrypt its files, mount it and copy them "+
			"with `berth volume create NEW --from PATH --key-file KEY`")
	}
	h, err := readHeader(ctx, e.Image())
	if h == nil { // A blank volume takes whichever passphrase it is first mounted with.
		return err
	}
	defer h.Close()
	oldKey, errOld := d.newKey(present, "the key given with --key-file"), error(nil)
	if present == "" {
		oldKey, errOld = d.keyOf(v, r, nil)
	}
	var from crypt.Slot
	if errOld == nil {
		from, errOld = h.Find(ctx, oldKey.Key)
	}
	newKey := d.newKey(added, "the new key")
	to, errNew := h.Find(ctx, newKey.Key)
	switch {
	case errNew != nil && !errors.Is(errNew, crypt.ErrWrongKey):
		return errNew
	case errNew == nil && errOld == nil && from == to:
		return nil
	case errNew == nil && (errors.Is(errOld, crypt.ErrWrongKey) || errors.Is(errOld, volume.ErrNoKey)):
		v.Journal.Note("KeyUnchanged", "the new key opens it already, so no passphrase was added or removed")
		return nil
	case errOld != nil:
		return oldKey.explain(errOld)
	case errNew == nil: // Somebody has added it by hand, so only the old one is left to remove.
		v.KeyChange = &volume.KeyChange{From: int(from), To: int(to), Committed: true}
		return nil
	}
	if to, err = h.FreeSlot(); err != nil {
		return err
	}
	v.KeyChange = &volume.KeyChange{From: int(from), To: int(to)}
	if err := v.Journal.Save(v.DriverState); err != nil {
		return err
	}
	if err := h.Add(ctx, oldKey.Key, from, newKey.Key, to); err != nil {
		return pooled.ExplainFull(e.Pool, err)
	}
	_, err = h.Find(ctx, newKey.Key) // The old passphrase goes only once the new one is seen to work.
	return err
}

// FinishKeyChange implements volume.Rekeyer.
func (d *Driver) FinishKeyChange(ctx context.Context, v *volume.Volume) error {
	e, r, err := d.find(v)
	if err != nil {
		return err
	}
	if v.KeyFile != "" && v.KeyFile != r.Spec.KeyFile {
		r.Spec.KeyFile = v.KeyFile
		if err := e.WriteRecord(r); err != nil {
			return pooled.ExplainFull(e.Pool, err)
		}
	}
	if v.KeyChange == nil {
		return nil
	}
	h, err := crypt.ReadHeader(ctx, e.Image())
	if err != nil {
		return err
	}
	defer h.Close()
	going, staying := v.KeyChange.To, v.KeyChange.From
	if v.KeyChange.Committed {
		going, staying = staying, going
	}
	if err := h.Remove(ctx, crypt.Slot(going), crypt.Slot(staying)); err != nil {
		return err
	}
	v.KeyChange = nil
	return nil
}
