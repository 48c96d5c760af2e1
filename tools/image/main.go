// Command image packs a static Linux binary into a container image archive. The image has no base, and needs no daemon.
package main

import (
	"archive/tar"
	"bytes"
	"flag"
	"io"
	"log"
	"os"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

func main() {
	log.SetFlags(0)
	binary := flag.String("binary", "", "the program")
	arch := flag.String("arch", "", "its GOARCH")
	version := flag.String("version", "", "the image's tag")
	out := flag.String("o", "", "the archive to write")
	flag.Parse()
	if err := pack(*binary, *arch, *version, *out); err != nil {
		log.Fatal("image: ", err)
	}
}

func pack(binary, arch, version, out string) error {
	tag, err := name.NewTag("perch:" + version)
	if err != nil {
		return err
	}
	layer, err := layerOf(binary)
	if err != nil {
		return err
	}
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: arch, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{
			// A number, since the kubelet cannot tell from a name that the user is not root.
			User: "65532:65532", Entrypoint: []string{"/perch"},
			Labels: map[string]string{"org.opencontainers.image.title": "perch", "org.opencontainers.image.version": version},
		},
	})
	if err != nil {
		return err
	}
	if image, err = mutate.AppendLayers(image, layer); err != nil {
		return err
	}
	return tarball.WriteToFile(out, tag, image)
}

// layerOf records no time or owner, so the same binary always gives the same image.
func layerOf(binary string) (v1.Layer, error) {
	program, err := os.ReadFile(binary)
	if err != nil {
		return nil, err
	}
	var layer bytes.Buffer
	files := tar.NewWriter(&layer)
	if err := files.WriteHeader(&tar.Header{Name: "perch", Mode: 0o755, Size: int64(len(program))}); err != nil {
		return nil, err
	}
	if _, err := files.Write(program); err != nil {
		return nil, err
	}
	if err := files.Close(); err != nil {
		return nil, err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(layer.Bytes())), nil }
	return tarball.LayerFromOpener(open, tarball.WithCompressedCaching)
}
