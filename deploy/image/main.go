// Image writes Berth's container image as an archive, without a Docker engine. The image holds the given binary, and
// the build machine's filesystem tools with their shared libraries.
//
// Usage: image BINARY TAG ARCHIVE
package main

import (
	"archive/tar"
	"bytes"
	"context"
	"fmt"
	"io"
	"log"
	"maps"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"slices"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/berth-storage/berth/internal/linux/tool"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) != 4 {
		log.Fatal("usage: image BINARY TAG ARCHIVE")
	}
	if err := build(os.Args[1], os.Args[2], os.Args[3]); err != nil {
		log.Fatal("image: ", err)
	}
}

func build(binary, tag, archive string) error {
	reference, err := name.NewTag(tag)
	if err != nil {
		return err
	}
	tools, err := toolFiles()
	if err != nil {
		return err
	}
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{Entrypoint: []string{"berth"}, Env: []string{"PATH=/usr/local/bin:/usr/sbin"}},
	})
	if err != nil {
		return err
	}
	for _, files := range []map[string]string{tools, {"/usr/local/bin/berth": binary}} {
		layer, err := layerOf(files)
		if err != nil {
			return err
		}
		if image, err = mutate.AppendLayers(image, layer); err != nil {
			return err
		}
	}
	return tarball.WriteToFile(archive, reference, image)
}

// libraryPattern matches the path of a shared library in the output of ldd.
var libraryPattern = regexp.MustCompile(`(/\S+) \(0x`)

// toolFiles maps the path of each tool and library in the image to its path on the build machine.
func toolFiles() (map[string]string, error) {
	files := map[string]string{"/etc/mke2fs.conf": "/etc/mke2fs.conf"}
	for _, program := range tool.Names() {
		path, err := tool.Find(program)
		if err != nil {
			return nil, err
		}
		files["/usr/sbin/"+program] = path
		needs, err := exec.CommandContext(context.Background(), "ldd", path).Output()
		if err != nil {
			return nil, fmt.Errorf("ldd %s: %w", path, err)
		}
		for _, match := range libraryPattern.FindAllStringSubmatch(string(needs), -1) {
			files[match[1]] = match[1]
		}
	}
	return files, nil
}

// layerOf builds an image layer from a map like that of toolFiles.
func layerOf(files map[string]string) (v1.Layer, error) {
	var content bytes.Buffer
	w := tar.NewWriter(&content)
	for _, path := range slices.Sorted(maps.Keys(files)) {
		data, err := os.ReadFile(files[path])
		if err != nil {
			return nil, err
		}
		if err := w.WriteHeader(&tar.Header{Name: path[1:], Mode: 0o755, Size: int64(len(data))}); err != nil {
			return nil, err
		}
		if _, err := w.Write(data); err != nil {
			return nil, err
		}
	}
	if err := w.Close(); err != nil {
		return nil, err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(content.Bytes())), nil }
	return tarball.LayerFromOpener(open, tarball.WithCompressedCaching)
}
