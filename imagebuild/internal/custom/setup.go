package custom

import (
	"crypto/tls"
	"crypto/x509"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/imagebuild/internal/project"
	"github.com/nodekiln/nodekiln/internal/node/place"
	"github.com/nodekiln/nodekiln/units/filetree"
)

//go:embed setup.sh
var setupScript string

// initramfsPaths are the files and folders from which initramfs-tools and its usual hooks make an initramfs.
var initramfsPaths = strings.Fields(`/etc/initramfs-tools /usr/share/initramfs-tools /etc/modprobe.d /usr/lib/modprobe.d /lib/modprobe.d
	/usr/lib/firmware /lib/firmware /etc/udev /etc/crypttab /etc/mdadm /etc/lvm /etc/multipath /etc/multipath.conf /etc/iscsi`)

// inInitramfs reports whether a file at that path may shape the initramfs.
func inInitramfs(name string) bool {
	isLinkFile := path.Dir(name) == "/etc/systemd/network" && path.Ext(name) == ".link"
	return isLinkFile || slices.ContainsFunc(initramfsPaths, func(dir string) bool { return project.Within(name, dir) })
}

// Setup returns the folder whose setup.sh does all that must run inside the system. It holds no secret.
// It is empty for an Image that has nothing of the kind, unless there are modules for DKMS to compile.
func Setup(p *project.Project, files []project.File, hasModules bool) ([]filetree.Entry, error) {
	var (
		entries []filetree.Entry
		steps   []string
	)
	// The fields below hold nothing that the shell would read.
	for _, user := range p.Image.Users {
		steps = append(steps, fmt.Sprintf("account %s %d %d %q", user.Name, user.UID, user.GID, strings.Join(user.Groups, ",")))
	}
	early := blocked(p.Image)
	for _, file := range files {
		if inInitramfs(file.Path) && !file.IsFolder {
			early = append(early, file.Entry)
		}
	}
	for _, entry := range early {
		entry.Path = "/early" + entry.Path
		entries = append(entries, entry)
	}
	if len(early) > 0 {
		steps = append(steps, "early_files")
	}
	for i, hook := range p.Image.Hooks {
		script, err := p.HookScript(i)
		if err != nil {
			return nil, err
		}
		dir := "/hooks/" + hook.Name
		entries = append(entries, filetree.Folder(dir, 0o755), filetree.Entry{Path: dir + ".sh", Content: []byte(script), Mode: 0o755})
		for _, input := range hook.Inputs {
			entries = append(entries, filetree.Entry{Path: dir + "/" + path.Base(input), Source: p.Local(input), Mode: 0o755})
		}
		steps = append(steps, "hook "+hook.Name)
	}
	if certificate := p.Image.Kernel.SigningCertificate; certificate != "" {
		entries = append(entries, filetree.Entry{Path: "/signing.crt", Source: p.Local(certificate), Mode: 0o644})
	}
	if steps == nil && entries == nil && !hasModules {
		return nil, nil
	}
	return append(entries, filetree.File("/setup.sh", setupScript+strings.Join(append(steps, "finish\n"), "\n"))), nil
}

// WriteSetup puts what Setup has returned in dir.
func WriteSetup(dir string, setup []filetree.Entry) error {
	for _, entry := range setup {
		if err := place.Entry(dir, entry); err != nil {
			return fmt.Errorf("preparing %s: %w", entry.Path, err)
		}
	}
	return nil
}

// SigningKey returns the key that signs the kernel's modules, or nil if the Image names none.
func SigningKey(p *project.Project) ([]byte, error) {
	kernel := p.Image.Kernel
	if kernel.SigningKey == "" {
		return nil, nil
	}
	pair, err := tls.LoadX509KeyPair(p.Local(kernel.SigningCertificate), p.Local(kernel.SigningKey))
	// Any other kind of key gives another signature each time.
	if err == nil && pair.Leaf.PublicKeyAlgorithm != x509.RSA {
		err = errors.New("it is no RSA key")
	}
	if err != nil {
		return nil, api.Problems{
			p.Doc.Problem("kernel.signingKey", err.Error(), "name an RSA key with no password, and its certificate, in PEM"),
		}
	}
	return os.ReadFile(p.Local(kernel.SigningKey))
}
