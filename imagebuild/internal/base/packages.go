package base

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/distros"
	"github.com/nodekiln/nodekiln/imagebuild/internal/apt"
	"github.com/nodekiln/nodekiln/imagebuild/internal/custom"
	"github.com/nodekiln/nodekiln/imagebuild/internal/project"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
	"github.com/nodekiln/nodekiln/internal/command/progress"
	"github.com/nodekiln/nodekiln/internal/command/tool"
	"github.com/nodekiln/nodekiln/units/filetree"
)

func (b Base) build(
	ctx context.Context, p *project.Project, target project.Target, packages []api.Package, files []byte, dir string,
) error {
	recipe := target.Recipe.Apt
	signingKey, err := custom.SigningKey(p)
	if err != nil {
		return err
	}
	mirrors, err := apt.MirrorsOf(ctx, p, target)
	if err != nil {
		return err
	}
	var epoch int64
	err = progress.Run(p.Progress, fmt.Sprintf("fetching %d packages", len(packages)), func(step *progress.Step) (err error) {
		epoch, err = apt.Repo(ctx, filepath.Join(dir, "repo"), packages, mirrors, p.Blobs, step)
		return err
	})
	if err != nil {
		return err
	}
	if err := errors.Join(os.WriteFile(filepath.Join(dir, "recipe.sh"), []byte(recipe.Script), 0o644),
		os.WriteFile(filepath.Join(dir, "files.tar"), files, 0o644)); err != nil {
		return err
	}
	names := make([]string, len(packages))
	for i, pkg := range packages {
		names[i] = pkg.Name
	}
	serial := strings.ToUpper(b.UUID("esp"))
	env := []string{
		"ARCH=" + string(target.Arch), "PACKAGES=" + strings.Join(names, ","),
		"SETUP=" + distros.SetupDir, "SUITE=" + recipe.Suite, "MIRROR=" + mirrors.Main, "SECURITY_MIRROR=" + mirrors.Security,
		"ROOT_UUID=" + b.UUID("root"), "HASH_SEED=" + b.UUID("hash"), "ESP_UUID=" + serial[:4] + "-" + serial[4:8],
		fmt.Sprint("SOURCE_DATE_EPOCH=", epoch), fmt.Sprint("E2FSPROGS_FAKE_TIME=", epoch),
	}
	if p.Image.Archive.Keyring != "" {
		env = append(env, "SIGNED_BY="+apt.Keyring)
	}
	return progress.Run(p.Progress, "installing the base", func(step *progress.Step) error {
		return install(ctx, dir, target.Arch, step, env, signingKey)
	})
}

// earlyFiles returns a tar archive of what is in place before the first package.
func earlyFiles(p *project.Project, target project.Target) ([]byte, error) {
	files := slices.Clone(target.Recipe.Apt.Files)
	if keyring, err := p.Keyring(); err != nil {
		return nil, err
	} else if keyring != nil {
		files = append(files, filetree.File(apt.Keyring, string(keyring)))
	}
	var out bytes.Buffer
	archive := tar.NewWriter(&out)
	for _, file := range files {
		header := tar.Header{Name: "." + file.Path, Linkname: file.Target, Size: int64(len(file.Content)), Mode: 0o644}
		if file.IsFolder {
			header.Name += "/"
		}
		if file.IsFolder || bytes.HasPrefix(file.Content, []byte("#!")) {
			header.Mode = 0o755
		}
		if file.Target != "" {
			header.Typeflag = tar.TypeSymlink
		}
		err := archive.WriteHeader(&header)
		if err == nil {
			_, err = archive.Write(file.Content)
		}
		if err != nil {
			return nil, fmt.Errorf("archiving %s: %w", file.Path, err)
		}
	}
	err := archive.Close()
	return out.Bytes(), err
}

func cacheKey(
	ctx context.Context, p *project.Project, target project.Target, packages []api.Package, files []byte, setup []filetree.Entry,
) (string, error) {
	ofSetup, err := project.Digest(setup)
	if err != nil {
		return "", err
	}
	recipe, archive := target.Recipe.Apt, p.Archive(target.Arch)
	inputs := []string{
		script, recipe.Script, fetch.Sum(files), target.String(), recipe.Mirror, recipe.SecurityMirror, archive.URL, archive.SecurityURL,
		ofSetup,
	}
	for _, pkg := range packages {
		inputs = append(inputs, pkg.SHA256)
	}
	for _, command := range [][]string{{"mmdebstrap", "--version"}, {"mke2fs", "-V"}, {"mcopy", "--version"}} {
		out, err := tool.Command(ctx, command[0], command[1:]...).CombinedOutput()
		if err != nil {
			return "", fmt.Errorf("asking %s for its version: %w", command[0], err)
		}
		inputs = append(inputs, string(out))
	}
	text, err := json.Marshal(inputs)
	return fetch.Sum(text), err
}
