//go:build lab

package packages

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.etcd.io/bbolt"

	"github.com/nodekiln/nodekiln/test/internal/lab"
)

// advisory is one that the tests make up, about a Debian source package or a Go module.
type advisory struct {
	name, fixed string
	isGo        bool
}

func id(i int) string { return fmt.Sprintf("CVE-2099-%04d", i+1) }

// scanner runs a real one on a database that holds only planted advisories. It returns each finding as `ID PACKAGE`.
type scanner func(t *testing.T, target string) []string

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

func put(tx *bbolt.Tx, value string, path ...string) error {
	bucket, err := tx.CreateBucketIfNotExists([]byte(path[0]))
	for _, name := range path[1 : len(path)-1] {
		if err == nil {
			bucket, err = bucket.CreateBucketIfNotExists([]byte(name))
		}
	}
	if err != nil {
		return err
	}
	return bucket.Put([]byte(path[len(path)-1]), []byte(value))
}

func newTrivy(t *testing.T, advisories ...advisory) scanner {
	t.Helper()
	cache := lab.Dir(t, "trivy")
	lab.WriteFile(t, cache+"/db/metadata.json",
		`{"Version": 2, "NextUpdate": "2099-01-01T00:00:00Z", "DownloadedAt": "2020-01-01T00:00:00Z"}`)
	db, err := bbolt.Open(cache+"/db/trivy.db", 0o644, nil)
	lab.Must(t, err)
	lab.Must(t, db.Update(func(tx *bbolt.Tx) error {
		for i, a := range advisories {
			source, value := "debian 13", fmt.Sprintf(`{"FixedVersion": %q}`, a.fixed)
			if a.isGo {
				source, value = "go::lab", fmt.Sprintf(`{"VulnerableVersions": ["<%s"], "PatchedVersions": [%[1]q]}`, a.fixed)
			}
			lab.Must(t, put(tx, value, source, a.name, id(i)))
			lab.Must(t, put(tx, `{"Severity": "HIGH"}`, "vulnerability", id(i)))
		}
		return nil
	}))
	lab.Must(t, db.Close())
	return func(t *testing.T, target string) (found []string) {
		t.Helper()
		args := []string{"sbom", target}
		if isFolder(target) {
			args = []string{"rootfs", target, "--skip-files", "**/*.jar"} // one of gettext's would need the feed for Java
		}
		report := lab.JSON[struct {
			Results []struct {
				Vulnerabilities []struct{ VulnerabilityID, PkgName string }
			}
		}](t, lab.Run(lab.Tool("scanners/trivy"), append(args, "--cache-dir", cache, "--cache-backend", "memory", "--scanners", "vuln",
			"--skip-db-update", "--skip-java-db-update", "--offline-scan", "--skip-version-check", "--disable-telemetry", "--format",
			"json",
			"--quiet")...))
		for _, result := range report.Results {
			for _, v := range result.Vulnerabilities {
				found = append(found, v.VulnerabilityID+" "+v.PkgName)
			}
		}
		return slices.Compact(slices.Sorted(slices.Values(found)))
	}
}

// grype makes the other tables when it imports this.
const grypeSeed = `create table db_metadata (build_timestamp datetime not null, model integer not null, revision integer not null,
	addition integer not null); insert into db_metadata values ('2020-01-01 00:00:00+00:00', 6, 1, 0);`

func grypeRows(advisories []advisory) string {
	rows := `insert into providers (id, version) values ('debian', '1'), ('github', '1'), ('nvd', '1');
		insert into operating_systems (id, name, release_id, major_version, minor_version, label_version, codename, channel)
			values (1, 'debian', 'debian', '13', '', '', 'trixie', '');
		insert into cpes (id, part, vendor, product, edition, language, software_edition, target_hardware, target_software, other)
			values (1, 'a', 'golang', 'go', '', '', '', '', '', '');`
	for i, a := range advisories {
		provider, ecosystem, format, system := "debian", "deb", "dpkg", "1"
		if a.isGo {
			provider, ecosystem, format, system = "github", "go-module", "go", "null"
		}
		affected := fmt.Sprintf(`insert into packages (id, ecosystem, name) values (%d, '%s', '%s');
			insert into affected_package_handles (vulnerability_id, operating_system_id, package_id, blob_id)
				values (%[1]d, %[4]s, %[1]d, 100%[1]d);`,
			i+1, ecosystem, a.name, system)
		if a.name == "stdlib" { // the NVD lists it
			provider = "nvd"
			affected = fmt.Sprintf(`insert into affected_cpe_handles (vulnerability_id, cpe_id, blob_id) values (%d, 1, 100%[1]d);`, i+1)
		}
		rows += fmt.Sprintf(`insert into blobs values (%d, '{"id": "%s"}'),
				(100%[1]d, '{"ranges": [{"version": {"type": "%[3]s", "constraint": "< %[4]s"}}]}');
			insert into vulnerability_handles (id, name, status, provider_id, blob_id) values (%[1]d, '%[2]s', 'active', '%[5]s', %[1]d);`,
			i+1, id(i), format, a.fixed, provider) + affected
	}
	return rows
}

func newGrype(t *testing.T, advisories ...advisory) scanner {
	t.Helper()
	dir := lab.Dir(t, "grype")
	grype := func(args ...string) lab.Result {
		return lab.Run("env", append([]string{
			"GRYPE_DB_CACHE_DIR=" + dir, "GRYPE_DB_AUTO_UPDATE=false", "GRYPE_DB_VALIDATE_AGE=false", "GRYPE_CHECK_FOR_APP_UPDATE=false",
			"GRYPE_DB_VALIDATE_BY_HASH_ON_START=false", lab.Tool("scanners/grype"),
		}, args...)...)
	}
	seed := filepath.Join(lab.Dir(t, "seed"), "vulnerability.db")
	lab.Run("sqlite3", seed, grypeSeed).Out(t)
	grype("db", "import", seed).Out(t)
	lab.Run("sqlite3", dir+"/6/vulnerability.db", grypeRows(advisories)).Out(t)
	return func(t *testing.T, target string) (found []string) {
		t.Helper()
		kind := "sbom:"
		if isFolder(target) {
			kind = "dir:"
		}
		report := lab.JSON[struct {
			Matches []struct {
				Vulnerability struct{ ID string }
				Artifact      struct{ Name string }
			}
		}](t, grype(kind+target, "--output", "json"))
		for _, match := range report.Matches {
			found = append(found, match.Vulnerability.ID+" "+match.Artifact.Name)
		}
		return slices.Compact(slices.Sorted(slices.Values(found)))
	}
}

func TestPackagesScannersFindInTheSBOMAllThatTheyFindInTheRoot(t *testing.T) {
	var advisories []advisory
	for _, source := range strings.Fields("openssl glibc systemd linux util-linux shadow gcc-14 bash") {
		advisories = append(advisories, advisory{name: source, fixed: "99:1"})
	}
	for _, module := range strings.Fields(`stdlib golang.org/x/sys google.golang.org/grpc github.com/containerd/containerd/v2
		k8s.io/kubernetes github.com/opencontainers/runc github.com/containernetworking/plugins`) {
		advisories = append(advisories, advisory{module, "99.0.0", true})
	}
	disk := lab.Example(t).Disk()
	root, bill := disk.Mount(t), filepath.Join(string(disk), "sbom.cdx.json")
	for name, scan := range map[string]scanner{"Trivy": newTrivy(t, advisories...), "grype": newGrype(t, advisories...)} {
		inRoot, inBill := scan(t, root), scan(t, bill)
		t.Logf("%s finds %d in the root, and %d in the SBOM", name, len(inRoot), len(inBill))
		if len(inRoot) < len(advisories) {
			t.Errorf("%s finds only %q in the root", name, inRoot)
		}
		if hidden := slices.DeleteFunc(inRoot, func(finding string) bool { return slices.Contains(inBill, finding) }); len(hidden) > 0 {
			t.Errorf("the SBOM hides %q from %s", hidden, name)
		}
		for i, a := range advisories {
			if !slices.ContainsFunc(inBill, func(finding string) bool { return strings.HasPrefix(finding, id(i)) }) {
				t.Errorf("%s does not find the advisory for %s in the SBOM", name, a.name)
			}
		}
	}
}
