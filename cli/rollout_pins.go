package cli

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
	"github.com/nodekiln/nodekiln/internal/artifact/release"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/command/progress"
	"github.com/nodekiln/nodekiln/internal/rollout"
	"github.com/nodekiln/nodekiln/internal/spec"
)

// pinFlags are the flags that name new pins.
type pinFlags struct {
	versions                            map[api.ComponentName]*string
	runtimes, urls, digests, signatures []string
	// found spares a second look-up of one location, for another pool.
	found map[string]string

	lock lockFlags
	// locked holds those of the versions that the lock has named.
	locked map[api.ComponentName]api.Component
}

// flagComponents each have a flag of their own.
var flagComponents = append(slices.Clone(api.SetComponents), api.Kubeadm)

func (f *pinFlags) add(cmd *cobra.Command) {
	f.versions, f.found = map[api.ComponentName]*string{}, map[string]string{}
	for _, name := range flagComponents {
		f.versions[name] = cmd.Flags().String(string(name), "", "pin this `VERSION` of "+string(name))
	}
	cmd.Flags().StringArrayVar(&f.runtimes, "runtime", nil, "pin one of the image's runtimes as `NAME=VERSION`, with its --url")
	cmd.Flags().StringArrayVar(&f.urls, "url", nil,
		"take a component from `NAME=URL`, which may hold {arch}; NAME= is the official release")
	cmd.Flags().StringArrayVar(&f.digests, "sha256", nil, "pin `NAME[/ARCH]=DIGEST`, and look nothing up")
	cmd.Flags().StringArrayVar(&f.signatures, "signature", nil, "read a signature from `NAME[/ARCH]=FILE`, as cosign or openssl wrote it")
	f.lock.add(cmd)
}

func (f *pinFlags) empty() bool {
	return len(f.runtimes)+len(f.urls)+len(f.digests)+len(f.signatures) == 0 && f.lock.file == "" &&
		!slices.ContainsFunc(flagComponents, func(name api.ComponentName) bool { return *f.versions[name] != "" })
}

// readRuntimes adds those of --runtime to the versions. Each may be named as a handler or as a component.
func (f *pinFlags) readRuntimes() error {
	for _, text := range f.runtimes {
		handler, version, _ := strings.Cut(text, "=")
		name := api.RuntimeOf(api.ComponentName(handler).Handler())
		if !name.IsRuntime() || version == "" {
			return exit.Refuse("--runtime %q is not NAME=VERSION; write it as in crun=1.21", text)
		}
		f.versions[name] = new(api.FullVersion(name, strings.TrimPrefix(version, "v")))
	}
	return nil
}

// withKubeadm returns the flags with kubeadm at the kubelet's new version, if any of the nodes has it and no flag names another.
func (f *pinFlags) withKubeadm(nodes []rollout.Node) (*pinFlags, error) {
	kubelet := f.versions[api.Kubelet]
	hasKubeadm := func(n rollout.Node) bool { return n.Record.Status.Baked[api.Kubeadm].SHA256 != "" }
	if *kubelet == "" || *f.versions[api.Kubeadm] != "" || !slices.ContainsFunc(nodes, hasKubeadm) {
		return f, nil
	}
	for _, given := range [][]string{f.urls, f.digests, f.signatures} {
		if names(given, api.Kubelet) && !names(given, api.Kubeadm) {
			return nil, exit.Refuse("its nodes have kubeadm, which moves along with the kubelet; " +
				"give it its own --url, --sha256 and --signature wherever the kubelet has one, as in --url kubeadm=URL")
		}
	}
	moved := *f
	moved.versions = maps.Clone(f.versions)
	moved.versions[api.Kubeadm] = kubelet
	return &moved, nil
}

// values reads a repeatable flag. Its keys are NAME or NAME/ARCH.
func (f *pinFlags) values(flag string, given []string, byArch bool) (map[string]string, error) {
	values := map[string]string{}
	for _, text := range given {
		key, value, ok := strings.Cut(text, "=")
		name, arch, hasArch := strings.Cut(key, "/")
		if runtime := api.RuntimeOf(name); f.versions[runtime] != nil {
			name, key = string(runtime), string(runtime)+strings.TrimPrefix(key, name)
		}
		version := f.versions[api.ComponentName(name)]
		if name == string(rollout.PackagesChange) && flag == "signature" && f.lock.file != "" {
			version = &f.lock.file
		}
		if !ok || version == nil ||
			hasArch && (!byArch || arch != string(api.AMD64) && arch != string(api.ARM64)) {
			return nil, exit.Refuse("a value of --%s is not as --help shows it; start it with a component, as in runc=", flag)
		} else if _, twice := values[key]; twice {
			return nil, exit.Refuse("--%s names %s twice; keep one", flag, key)
		} else if *version == "" {
			return nil, exit.Refuse("--%s names %s, whose version is missing; add --%[2]s VERSION", flag, name)
		}
		values[key] = value
	}
	return values, nil
}

// apply writes the named pins into a pool, each with a digest for the architectures that the pool has.
func (f *pinFlags) apply(cmd *cobra.Command, pool *api.KilnPool, s survey) error {
	if f.empty() && f.lock.keyFile != "" {
		return exit.Refuse("--key signs only the pins that you name; name a version or a --lock, or leave it out")
	}
	if err := cmp.Or(f.readRuntimes(), f.lock.read()); err != nil {
		return err
	}
	f, err := f.withKubeadm(s.nodes[pool.Name])
	if err == nil {
		f, err = f.withLock(s.nodes[pool.Name])
	}
	if err != nil {
		return err
	}
	urls, errURLs := f.values("url", f.urls, false)
	digests, errDigests := f.values("sha256", f.digests, true)
	signatures, errSignatures := f.values("signature", f.signatures, true)
	if err := cmp.Or(errURLs, errDigests, errSignatures); err != nil {
		return err
	}
	if pool.Spec.Components == nil {
		pool.Spec.Components = rollout.Pins{}
	}
	for _, name := range slices.Sorted(maps.Keys(f.versions)) {
		old, pin := rollout.PinsOf(pool)[name], api.Component{Version: strings.TrimPrefix(*f.versions[name], "v"), SHA256: api.Digests{}}
		url, named := urls[string(name)]
		switch {
		case pin.Version == "":
			continue
		case name.IsRuntime() && url == "" && (named || old.Version != pin.Version):
			return exit.Refuse("%s has no official release; give its file with --url %[1]s=URL", name)
		case !named && old.URL != "" && old.Version != pin.Version:
			return exit.Refuse("%s comes from a url; give the new one with --url %[1]s=URL, or --url %[1]s= for the official release", name)
		case !named && old.Version == pin.Version:
			pin.URL, pin.SHA256 = old.URL, maps.Clone(old.SHA256)
		default:
			pin.URL = url
		}
		if locked, isLocked := f.locked[name]; isLocked {
			pin.SHA256 = maps.Clone(locked.SHA256)
		}
		archs := archsOf(s.nodes[pool.Name], old, pin)
		given, errDigests := byArch("sha256", digests, name, archs)
		files, errSignatures := byArch("signature", signatures, name, archs)
		if err := cmp.Or(errDigests, errSignatures, checkPin(name, pin, archs)); err != nil {
			return err
		}
		if pin.SHA256 == nil {
			pin.SHA256 = api.Digests{}
		}
		maps.Copy(pin.SHA256, given)
		if err := f.lookUp(cmd, name, pin, archs); err != nil {
			return err
		}
		if err := sign(&pin, old, files); err != nil {
			return err
		}
		for arch, digest := range pin.SHA256 {
			if f.lock.keyFile != "" && files[arch] == "" {
				if pin.Signature[arch], err = signWith(f.lock.keyFile, strings.TrimPrefix(digest, "sha256:")); err != nil {
					return err
				}
			}
		}
		pool.Spec.Components[name] = pin
	}
	if err := f.lock.pinPackages(pool, s.nodes[pool.Name], signatures); err != nil {
		return err
	}
	return checkPool(pool)
}

// archsOf returns those of the nodes and of both pins. With none, the pool may come to have both.
func archsOf(nodes []rollout.Node, old, pin api.Component) []api.Arch {
	archs := slices.DeleteFunc([]api.Arch{api.AMD64, api.ARM64}, func(arch api.Arch) bool {
		return old.SHA256[arch]+pin.SHA256[arch] == "" && !slices.ContainsFunc(nodes, func(n rollout.Node) bool {
			return n.Node != nil && n.Record.Status.Image.Arch == arch
		})
	})
	if len(archs) == 0 && (pin.URL == "" || strings.Contains(pin.URL, "{arch}")) {
		return []api.Arch{api.AMD64, api.ARM64}
	} else if len(archs) == 0 {
		return []api.Arch{api.AMD64}
	}
	return archs
}

func byArch(flag string, values map[string]string, name api.ComponentName, archs []api.Arch) (map[api.Arch]string, error) {
	found := map[api.Arch]string{}
	if value, bare := values[string(name)]; bare && len(archs) > 1 {
		return nil, exit.Refuse("--%s names no architecture for %s; write %[2]s/amd64=… and %[2]s/arm64=…", flag, name)
	} else if bare {
		found[archs[0]] = value
	}
	for _, arch := range []api.Arch{api.AMD64, api.ARM64} {
		if value, ok := values[string(name)+"/"+string(arch)]; ok {
			found[arch] = value
		}
	}
	return found, nil
}

// checkPin finds a bad version or URL before anything is fetched from it.
func checkPin(name api.ComponentName, pin api.Component, archs []api.Arch) error {
	pin.SHA256 = api.Digests{api.AMD64: fetch.Sum(nil)}
	probe := api.KilnPool{Spec: api.KilnPoolSpec{Components: rollout.Pins{name: pin}}}
	probe.Name = "pool"
	if err := checkPool(&probe); err != nil || pin.URL == "" || len(archs) == 1 || strings.Contains(pin.URL, "{arch}") {
		return err
	}
	return exit.Refuse("it has nodes of both architectures, and the url of %s names one file; put {arch} in it", name)
}

func (f *pinFlags) lookUp(cmd *cobra.Command, name api.ComponentName, pin api.Component, archs []api.Arch) error {
	for _, arch := range archs {
		location := release.Location(name, pin, arch)
		pin.SHA256[arch] = cmp.Or(pin.SHA256[arch], f.found[location])
		if pin.SHA256[arch] != "" {
			continue
		} else if release.IsLocal(location) {
			return exit.Refuse("%s is a path on the nodes, which cannot be read from here; give --sha256 %s/%s=DIGEST", location, name,
				arch)
		}
		err := progress.Run(cmd.ErrOrStderr(), fmt.Sprintf("locking %s for %s", name, arch), func(step *progress.Step) (err error) {
			if pin.URL == "" {
				f.found[location], err = release.Digest(cmd.Context(), http.DefaultClient, name, pin.Version, arch)
				return err
			}
			return fetch.Download(cmd.Context(), http.DefaultClient, location, func(body io.Reader) error {
				sum := sha256.New()
				_, err := io.Copy(io.MultiWriter(sum, step), body)
				f.found[location] = hex.EncodeToString(sum.Sum(nil))
				return err
			})
		})
		if err != nil {
			return fmt.Errorf("%w; where only the nodes reach it, give --sha256 %s/%s=DIGEST", err, name, arch)
		}
		pin.SHA256[arch] = f.found[location]
	}
	return nil
}

// maxSignature is many times the size of one by the largest RSA key.
const maxSignature = 16 << 10

// sign keeps the old signature of a file that stays.
func sign(pin *api.Component, old api.Component, files map[api.Arch]string) (err error) {
	pin.Signature = map[api.Arch]string{}
	for arch, signature := range old.Signature {
		if old.SHA256[arch] == pin.SHA256[arch] {
			pin.Signature[arch] = signature
		}
	}
	for arch, name := range files {
		if pin.Signature[arch], err = readSignature(name); err != nil {
			return err
		}
	}
	return nil
}

// readSignature returns one in base64. cosign writes that, and openssl the bytes themselves.
func readSignature(name string) (string, error) {
	file, err := os.Open(name)
	if err != nil {
		return "", exit.Refuse("reading a signature: %w; name the file that cosign or openssl wrote", err)
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, maxSignature+1))
	if err != nil || len(content) == 0 || len(content) > maxSignature {
		return "", exit.Refuse("%s is no signature; name the file that cosign or openssl wrote", name)
	}
	text, _ := spec.Text(content) // what is not text is no base64 either
	if decoded, err := base64.StdEncoding.DecodeString(strings.Join(strings.Fields(text), "")); err == nil {
		content = decoded
	}
	return base64.StdEncoding.EncodeToString(content), nil
}
