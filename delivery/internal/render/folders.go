package render

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"

	"sigs.k8s.io/kustomize/api/konfig"

	"github.com/perch-delivery/perch/delivery/internal/fetch"
)

// folders finds the folders among files. The root is ".".
type folders struct {
	files fetch.Files
	names []string
}

func newFolders(files fetch.Files) *folders {
	return &folders{files, slices.Sorted(maps.Keys(files))}
}

func (f *folders) has(name string) bool {
	_, found := f.files[name]
	return found
}

// under lists the files in a folder and its subfolders, in order.
func (f *folders) under(dir string) []string {
	if dir == "." {
		return f.names
	}
	first, _ := slices.BinarySearch(f.names, dir+"/")
	end, _ := slices.BinarySearch(f.names, dir+"0") // the character after the slash
	return f.names[first:end]
}

func (f *folders) isFolder(dir string) bool { return dir == "." || len(f.under(dir)) > 0 }

// find checks a folder's path as a user wrote it.
func (f *folders) find(written string) (string, error) {
	dir, err := within(written)
	if err != nil || f.isFolder(dir) {
		return dir, err
	}
	switch _, err := f.files.Read(dir); {
	case err == nil:
		return "", fmt.Errorf("%q is a file: give its folder", written)
	case errors.Is(err, fs.ErrNotExist):
		return "", fmt.Errorf("the source has no folder %q: correct the path, or add a file there", written)
	default:
		return "", err
	}
}

// kustomization gives the path of a folder's kustomization, if it has one.
func (f *folders) kustomization(dir string) string {
	for _, name := range konfig.RecognizedKustomizationFileNames() {
		if name = path.Join(dir, name); f.has(name) {
			return name
		}
	}
	return ""
}

func relative(dir, name string) string {
	if dir == "." {
		return name
	}
	return name[len(dir)+1:]
}
