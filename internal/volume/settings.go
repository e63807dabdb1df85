package volume

// These options of a bounded volume have flags of their own on the command line, or are treated specially there.
const (
	// OptionUID, OptionGID and OptionMode are the owner, the group and the mode of a new volume's top directory.
	OptionUID  = "uid"
	OptionGID  = "gid"
	OptionMode = "mode"
	// OptionMountOptions is a list of mount options, separated by commas.
	OptionMountOptions = "mountOptions"
)
