package policy

import (
	"fmt"

	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/volume"
)

// MovesOnDrain reports whether a claim's volume follows its pod on a drain. The claim's annotation takes precedence
// over its class, and each may be nil. Nothing moves on the word of an annotation that cannot be read.
func MovesOnDrain(annotation *string, class *Class) (bool, error) {
	if annotation == nil {
		return class != nil && class.MovesOnDrain, nil
	}
	moves, err := volume.BoolOption(
		map[string]string{objects.MoveOnDrainKey: *annotation},
		objects.MoveOnDrainKey,
		false,
	)
	if err != nil {
		return false, fmt.Errorf("it does not follow a drain, since its annotation %s is %.40q; write true or false",
			objects.MoveOnDrainKey, *annotation)
	}
	return moves, nil
}
