package volume

// A Protector can mark a volume as protected in its storage, where that outlasts the database.
type Protector interface {
	MarkProtected(v *Volume, protected bool) error
	MarkedProtected(v *Volume) bool
}

// ProtectedError is the refusal to erase the protected volume that the user knows by this name.
func ProtectedError(name string) error {
	return Errorf(ErrRefused, "volume %s is protected, and was not deleted; `berth volume unprotect %[1]s` lifts that",
		name)
}
