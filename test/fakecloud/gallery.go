package fakecloud

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Definition is a gallery's image definition, in ARM's JSON.
type Definition struct {
	ID         string `json:"id"`
	Name       string `json:"name"`
	Location   string `json:"location"`
	Properties struct {
		Identifier struct {
			Publisher string `json:"publisher"`
			Offer     string `json:"offer"`
			SKU       string `json:"sku"`
		} `json:"identifier"`
		OSType       string    `json:"osType"`
		OSState      string    `json:"osState"`
		Generation   string    `json:"hyperVGeneration"`
		Architecture string    `json:"architecture"`
		Features     []Feature `json:"features"`
		State        string    `json:"provisioningState"`
	} `json:"properties"`

	Versions []*Version `json:"-"`
}

// Feature is one of a Definition's.
type Feature struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// Version is one of a Definition's, in ARM's JSON.
type Version struct {
	ID         string            `json:"id"`
	Name       string            `json:"name"`
	Location   string            `json:"location"`
	Tags       map[string]string `json:"tags"`
	Properties struct {
		Storage *struct {
			OSDisk *struct {
				Source struct {
					URI     string `json:"uri"`
					Account string `json:"storageAccountId"`
				} `json:"source"`
			} `json:"osDiskImage"`
		} `json:"storageProfile"`
		Publishing struct {
			Published time.Time `json:"publishedDate,omitzero"`
			Regions   []struct {
				Name     string `json:"name"`
				Replicas int    `json:"regionalReplicaCount"`
			} `json:"targetRegions"`
		} `json:"publishingProfile"`
		State string `json:"provisioningState"`
	} `json:"properties"`

	// Disk is the blob as it was when the version was finished.
	Disk []byte `json:"-"`
}

func encode[T Definition | Version](resource *T) string {
	text, _ := json.Marshal(resource) // both always encode
	return string(text)
}

func (c *request) gallery() *refusal {
	sharing := map[bool]string{true: "Groups", false: "Private"}[c.Shared]
	return c.answer(http.StatusOK,
		fmt.Sprintf(`{"id": %q, "location": %q, "properties": {"sharingProfile": {"permissions": %q}}}`, GalleryID, Location, sharing))
}

func (c *request) listDefinitions() *refusal {
	var items []string
	for _, d := range c.Definitions {
		items = append(items, encode(d))
	}
	return c.list(items)
}

func (c *request) findDefinition() *Definition {
	if i := slices.IndexFunc(c.Definitions, func(d *Definition) bool { return strings.EqualFold(d.Name, c.parts[1]) }); i >= 0 {
		return c.Definitions[i]
	}
	return nil
}

var featureForms = map[string]*regexp.Regexp{
	"DiskControllerTypes":           regexp.MustCompile(`^SCSI(, ?NVMe)?$`),
	"IsAcceleratedNetworkSupported": regexp.MustCompile(`^(?i)(true|false)$`),
	"SecurityType":                  regexp.MustCompile(`^TrustedLaunch(Supported)?$`),
}

func (c *request) definition() *refusal {
	old := c.findDefinition()
	if c.Method == http.MethodGet && old == nil {
		return notFound("ResourceNotFound", c.parts[1])
	} else if c.Method == http.MethodGet {
		return c.answer(http.StatusOK, encode(old))
	}
	d := &Definition{}
	err := json.Unmarshal(c.body, d)
	p := &d.Properties
	switch id := p.Identifier; {
	case err != nil || d.Location != Location || p.OSType == "" || p.OSState == "" || id.Publisher == "" || id.Offer == "" ||
		id.SKU == "" || len(id.Offer) > 64:
		return bad("InvalidParameter", "the definition is incomplete")
	case !slices.Contains([]string{"", "x64", "Arm64"}, p.Architecture), len(p.Features) > 0 && p.Generation != "V2",
		slices.ContainsFunc(p.Features, func(f Feature) bool {
			return featureForms[f.Name] == nil || !featureForms[f.Name].MatchString(f.Value)
		}):
		return bad("InvalidParameter", "the architecture or a feature is not known, or needs V2")
	case old != nil && !slices.Equal(old.Properties.Features, p.Features):
		return &refusal{http.StatusConflict, "PropertyChangeNotAllowed", "features"}
	case old != nil:
		return c.answer(http.StatusOK, encode(old))
	case slices.ContainsFunc(c.Definitions, func(other *Definition) bool { return other.Properties.Identifier == id }):
		return &refusal{http.StatusConflict, "Conflict", "the identifier is taken"}
	}
	d.ID, d.Name, p.State, c.Definitions = GalleryID+"/images/"+c.parts[1], c.parts[1], "Creating", append(c.Definitions, d)
	c.begin(func() string {
		p.State = "Succeeded"
		return ""
	})
	return c.answer(http.StatusCreated, encode(d))
}

func (c *request) listVersions() *refusal {
	d := c.findDefinition()
	if d == nil {
		return notFound("ParentResourceNotFound", c.parts[1])
	}
	var items []string
	for _, v := range d.Versions {
		if c.listed(v.Properties.Publishing.Published) {
			items = append(items, encode(v))
		}
	}
	return c.list(items)
}

func (c *request) version() *refusal {
	d := c.findDefinition()
	if d == nil || d.Properties.State != "Succeeded" {
		return notFound("ParentResourceNotFound", c.parts[1])
	}
	at := slices.IndexFunc(d.Versions, func(v *Version) bool { return v.Name == c.parts[2] })
	switch {
	case at < 0 && c.Method == http.MethodPut:
		return c.createVersion(d)
	case at < 0 && c.Method == http.MethodDelete:
		return c.answer(http.StatusNoContent, "")
	case at < 0:
		return notFound("ResourceNotFound", c.parts[2])
	}
	v := d.Versions[at]
	switch c.Method {
	case http.MethodGet:
		return c.answer(http.StatusOK, encode(v))
	case http.MethodDelete:
		v.Properties.State = "Deleting"
		c.begin(func() string {
			d.Versions = slices.DeleteFunc(d.Versions, func(other *Version) bool { return other == v })
			return ""
		})
		return c.answer(http.StatusAccepted, "")
	}
	return c.updateVersion(v)
}

func (c *request) readVersion() (*Version, *refusal) {
	v := &Version{}
	if json.Unmarshal(c.body, v) != nil || v.Properties.Storage == nil {
		return nil, bad("InvalidParameter", "storageProfile is required")
	}
	seen := map[string]bool{}
	for i, region := range v.Properties.Publishing.Regions {
		name := strings.ToLower(strings.ReplaceAll(region.Name, " ", ""))
		if seen[name] {
			return nil, bad("InvalidParameter", "%s is listed twice", name)
		}
		if region.Replicas < 0 || region.Replicas > 100 {
			return nil, bad("InvalidParameter", "a region holds 1 to 100 replicas")
		}
		v.Properties.Publishing.Regions[i].Replicas = max(region.Replicas, 1)
		// ARM answers with a region's display name.
		seen[name], v.Properties.Publishing.Regions[i].Name = true, strings.Replace(name, Location, "West Europe", 1)
	}
	if !seen[Location] {
		return nil, bad("InvalidParameter", "targetRegions must hold the version's own")
	}
	return v, nil
}

func (c *request) createVersion(d *Definition) *refusal {
	v, refused := c.readVersion()
	if refused != nil {
		return refused
	}
	numbers := strings.Split(c.parts[2], ".")
	switch disk := v.Properties.Storage.OSDisk; {
	case len(numbers) != 3 || slices.ContainsFunc(numbers, func(n string) bool {
		_, err := strconv.ParseUint(n, 10, 31)
		return err != nil
	}):
		return bad("InvalidParameter", "a version is three 32-bit integers")
	case disk == nil || v.Location != Location || !strings.HasSuffix(disk.Source.Account, "/storageAccounts/"+StorageAccount) ||
		!strings.HasSuffix(disk.Source.URI, ".vhd"):
		return bad("InvalidParameter", "the source must be a VHD blob with its account, in the version's region")
	case !c.allows("Microsoft.Storage/storageAccounts/listKeys/action"):
		return &armCodes.denied
	}
	v.ID, v.Name, v.Properties.State, v.Properties.Publishing.Published = d.ID+"/versions/"+c.parts[2], c.parts[2], "Creating", time.Now()
	d.Versions = append(d.Versions, v)
	// The blob is read last, so it must outlast the whole operation.
	c.begin(func() string {
		v.Disk = c.source(v.Properties.Storage.OSDisk.Source.URI)
		return c.settle(v)
	})
	return c.answer(http.StatusCreated, encode(v))
}

func (c *request) updateVersion(v *Version) *refusal {
	next, refused := c.readVersion()
	switch {
	case refused != nil:
		return refused
	case v.Properties.State == "Deleting":
		return &refusal{http.StatusConflict, "OperationNotAllowed", "the version is being deleted"}
	case next.Properties.Storage.OSDisk != nil && *next.Properties.Storage.OSDisk != *v.Properties.Storage.OSDisk:
		return &refusal{http.StatusConflict, "PropertyChangeNotAllowed", "source"}
	}
	v.Tags, v.Properties.Publishing.Regions, v.Properties.State = next.Tags, next.Properties.Publishing.Regions, "Updating"
	c.begin(func() string { return c.settle(v) })
	return c.answer(http.StatusOK, encode(v))
}

func (c *request) source(uri string) []byte {
	if c.ReadBlob != nil {
		disk, _ := c.ReadBlob(uri) // what cannot be read is no VHD
		return disk
	}
	if blob := c.Blobs[strings.TrimPrefix(uri, c.url()+blobRoot)]; blob != nil {
		return blob.Content()
	}
	return nil
}

func (c *request) settle(v *Version) string {
	v.Properties.State = "Failed"
	size := len(v.Disk) - 512
	if size <= 0 || size%(1<<20) != 0 || !bytes.HasPrefix(v.Disk[size:], []byte("conectix")) ||
		binary.BigEndian.Uint64(v.Disk[size+48:]) != uint64(size) || binary.BigEndian.Uint32(v.Disk[size+60:]) != 2 {
		return "the source is no fixed VHD of whole MiB"
	}
	for _, region := range v.Properties.Publishing.Regions {
		if strings.ToLower(strings.ReplaceAll(region.Name, " ", "")) == c.BrokenRegion {
			return "replication to " + region.Name + " failed"
		}
	}
	v.Properties.State = "Succeeded"
	return ""
}
