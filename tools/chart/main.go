// Command chart packs a chart's folder as `helm package` does. It records no time or owner, so the same files always give the same archive.
package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"flag"
	"io/fs"
	"log"
	"os"
	"path"
)

func main() {
	log.SetFlags(0)
	dir := flag.String("dir", "", "the chart's folder")
	name := flag.String("name", "", "the chart's name")
	out := flag.String("o", "", "the archive to write")
	flag.Parse()
	if err := pack(os.DirFS(*dir), *name, *out); err != nil {
		log.Fatal("chart: ", err)
	}
}

func pack(chart fs.FS, name, out string) error {
	var packed bytes.Buffer
	zipped := gzip.NewWriter(&packed)
	files := tar.NewWriter(zipped)
	err := fs.WalkDir(chart, ".", func(file string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		text, err := fs.ReadFile(chart, file)
		if err != nil {
			return err
		}
		if err := files.WriteHeader(&tar.Header{Name: path.Join(name, file), Mode: 0o644, Size: int64(len(text))}); err != nil {
			return err
		}
		_, err = files.Write(text)
		return err
	})
	if err := errors.Join(err, files.Close(), zipped.Close()); err != nil {
		return err
	}
	return os.WriteFile(out, packed.Bytes(), 0o644)
}
