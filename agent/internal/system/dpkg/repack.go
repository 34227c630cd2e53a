package dpkg

import (
	"archive/tar"
	"bytes"
	"cmp"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/nodekiln/nodekiln/internal/deb"
	"github.com/nodekiln/nodekiln/internal/node/place"
)

// standIn takes the place of a configuration file that someone has changed. With their content in its place, dpkg would take
// that for the package's own, and overwrite it at the next upgrade.
const standIn = "# This package was packed again on the node, where its own version of this file had been changed.\n"

// controlFiles are those that a package may bring beside its control file.
var controlFiles = []string{
	"preinst", "postinst", "prerm", "postrm", "config", "templates", "triggers", "conffiles", "md5sums", "shlibs", "symbols",
}

// ownFields are those that dpkg adds to a package's control file, with their further lines.
var ownFields = regexp.MustCompile(`(?m)^(Status|Conffiles|Config-Version|Triggers-Pending|Triggers-Awaited):.*\n( .*\n)*`)

// Repack writes an installed package as a file. An archive cannot give the way back, since it drops a version once it has a fix.
func (db *Database) Repack(name, target string) error {
	s := db.Native[name]
	data, err := os.CreateTemp(filepath.Dir(db.machine.Path(target)), ".data")
	if err != nil {
		return fmt.Errorf("packing %s again: %w", name, err)
	}
	defer os.Remove(data.Name())
	defer data.Close()
	var control bytes.Buffer
	err = errors.Join(
		writeTar(&control, func(w *tar.Writer) error { return db.addControl(w, s) }),
		writeTar(data, func(w *tar.Writer) error { return db.addData(w, s) }),
	)
	size, errSize := data.Seek(0, io.SeekCurrent)
	if err = errors.Join(err, errSize); err == nil {
		err = place.File(db.machine.Path(target), io.MultiReader(
			strings.NewReader("!<arch>\n"), member("debian-binary", strings.NewReader("2.0\n"), 4),
			member("control.tar.gz", &control, int64(control.Len())), member("data.tar.gz", io.NewSectionReader(data, 0, size), size),
		), 0o644)
	}
	if err != nil {
		return fmt.Errorf("packing %s again: %w", name, err)
	}
	return nil
}

// member is one file of an `ar` archive.
func member(name string, content io.Reader, size int64) io.Reader {
	header := fmt.Sprintf("%-16s%-12d%-6d%-6d%-8s%-10d`\n", name, 0, 0, 0, "100644", size)
	return io.MultiReader(strings.NewReader(header), content, strings.NewReader("\n"[:size%2]))
}

func writeTar(to io.Writer, fill func(*tar.Writer) error) error {
	zipped, _ := gzip.NewWriterLevel(to, gzip.BestSpeed) // the level is valid
	w := tar.NewWriter(zipped)
	return errors.Join(fill(w), w.Close(), zipped.Close())
}

func addText(w *tar.Writer, name, text string, mode int64) error {
	if err := w.WriteHeader(&tar.Header{Name: "." + name, Size: int64(len(text)), Mode: mode, Format: tar.FormatGNU}); err != nil {
		return err
	}
	_, err := io.WriteString(w, text)
	return err
}

func (db *Database) addControl(w *tar.Writer, s deb.Stanza) error {
	for block := range strings.SplitSeq(db.text, "\n\n") {
		if strings.HasPrefix(block, "Package: "+s.Name()+"\n") && db.isNative(deb.Stanzas(block)[0]) {
			if err := addText(w, "/control", ownFields.ReplaceAllString(strings.TrimRight(block, "\n")+"\n", ""), 0o644); err != nil {
				return err
			}
		}
	}
	for _, kind := range controlFiles {
		if err := db.addFile(w, "/"+kind, infoFile(s, kind)); err != nil {
			return err
		}
	}
	return nil
}

func (db *Database) addData(w *tar.Writer, s deb.Stanza) error {
	files, errFiles := db.Files(s)
	moved, errMoved := db.diverted(s.Name())
	if err := errors.Join(errFiles, errMoved); err != nil {
		return err
	}
	config, holdsOthers := conffiles(s), map[string]bool{}
	for _, file := range files {
		holdsOthers[path.Dir(file)] = true
	}
	for _, file := range files {
		var err error
		source := cmp.Or(moved[file], file)
		switch sum, isConfig := config[file]; {
		case file == "/.", isConfig && sum == "":
		case holdsOthers[file]: // it may be a link here, as /lib is
			err = w.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: "." + file + "/", Mode: 0o755, Format: tar.FormatGNU})
		case isConfig && !db.hasSum(source, sum):
			err = addText(w, file, standIn, 0o644)
		default:
			err = db.addFile(w, file, source)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (db *Database) hasSum(file, want string) bool {
	have, _, err := db.sum(file)
	return err == nil && have == want
}

// addFile leaves out a file that is gone, as manuals often are.
func (db *Database) addFile(w *tar.Writer, name, source string) error {
	source = db.machine.Path(source)
	info, err := os.Lstat(source)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	target, _ := os.Readlink(source) // most are no links
	header, err := tar.FileInfoHeader(info, target)
	if err != nil {
		return err
	}
	header.Name, header.Format = "."+name, tar.FormatGNU
	if err := w.WriteHeader(header); err != nil || !info.Mode().IsRegular() {
		return err
	}
	file, err := os.Open(source)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = io.Copy(w, file)
	return err
}
