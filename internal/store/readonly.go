package store

import (
	"context"
	"fmt"
	"os"
)

// OpenReadOnly opens another root's database for reading. It creates and migrates nothing, so the schema
// may be of version 1: read only whole tables, or by primary key.
func OpenReadOnly(ctx context.Context, root string) (*Store, error) {
	if _, err := os.Stat(Path(root)); err != nil {
		return nil, err
	}
	s, err := dial(ctx, root, "mode=rw&_pragma=query_only(1)")
	if err != nil {
		return nil, fmt.Errorf("database %s: %w", Path(root), err)
	}
	return s, nil
}
