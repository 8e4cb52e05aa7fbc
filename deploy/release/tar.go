package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"maps"
	"path"
	"slices"
	"strings"
	"time"
)

// epoch dates every file. It is not 1970, of which tar warns.
var epoch = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)

type file struct {
	mode    int64
	content []byte
}

// tree holds files by their paths. A directory's path ends in a slash.
type tree map[string]file

// tar writes the tree below a prefix, with nothing of the machine in it: no time, owner or order.
func (t tree) tar(prefix string) ([]byte, error) {
	all := tree{}
	for name, f := range t {
		for dir := path.Dir(path.Clean(prefix + name)); dir != "."; dir = path.Dir(dir) {
			all[dir+"/"] = file{mode: 0o755}
		}
		all[prefix+name] = f
	}
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		f := all[name]
		header := &tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: f.mode, Size: int64(len(f.content)), ModTime: epoch}
		if strings.HasSuffix(name, "/") {
			header.Typeflag = tar.TypeDir
		}
		if err := w.WriteHeader(header); err != nil {
			return nil, err
		}
		if _, err := w.Write(f.content); err != nil {
			return nil, err
		}
	}
	err := w.Close()
	return out.Bytes(), err
}

func compress(data []byte) ([]byte, error) {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, err := w.Write(data)
	err = errors.Join(err, w.Close())
	return out.Bytes(), err
}
