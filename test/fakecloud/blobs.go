package fakecloud

import (
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"hash/crc64"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

const blobRoot = "/" + StorageAccount + "/"

// Blob is a page blob.
type Blob struct {
	Size     int64
	Metadata map[string]string
	Modified time.Time

	// writes is keyed by offset.
	writes map[int64][]byte
}

// Content has zeros where nothing was written.
func (b *Blob) Content() []byte {
	content := make([]byte, b.Size)
	for offset, data := range b.writes {
		copy(content[offset:], data)
	}
	return content
}

var (
	blobCodes = codes{
		refusal{503, "ServerBusy", ""}, refusal{500, "InternalError", ""}, refusal{403, "AuthorizationPermissionMismatch", ""},
	}
	crcTable = crc64.MakeTable(0x9A6C9329AC4BC9B5)
)

func (c *request) storage() *refusal {
	const containers = "Microsoft.Storage/storageAccounts/blobServices/containers/"
	name := strings.TrimPrefix(c.URL.Path, blobRoot)
	container, _, _ := strings.Cut(name, "/")
	if c.Method == http.MethodPut && name == container {
		return c.run(containers+"write", blobCodes, func() *refusal { return c.createContainer(name) })
	}
	return c.run(containers+"blobs/"+verbs[c.Method], blobCodes, func() *refusal {
		switch blob, part := c.Blobs[name], c.URL.Query().Get("comp"); {
		case !c.containers[container]:
			return notFound("ContainerNotFound", container)
		case part == "list":
			return c.listBlobs(container)
		case part == "" && c.Method == http.MethodPut:
			return c.createBlob(name)
		case blob == nil:
			return notFound("BlobNotFound", name)
		case part == "page":
			return c.putPages(blob)
		case part == "pagelist":
			return c.listPages(blob)
		case c.Method == http.MethodDelete:
			delete(c.Blobs, name)
			c.w.WriteHeader(http.StatusAccepted)
		default:
			for key, text := range blob.Metadata {
				c.w.Header().Set("X-Ms-Meta-"+key, text)
			}
			c.w.Header().Set("Content-Length", fmt.Sprint(blob.Size))
		}
		return nil
	})
}

func (c *request) createContainer(name string) *refusal {
	if c.containers[name] {
		return &refusal{http.StatusConflict, "ContainerAlreadyExists", name}
	} else if c.Header.Get("X-Ms-Blob-Public-Access") != "" {
		return &refusal{http.StatusConflict, "PublicAccessNotPermitted", name}
	}
	if c.containers == nil {
		c.containers, c.Blobs = map[string]bool{}, map[string]*Blob{}
	}
	c.containers[name] = true
	c.w.WriteHeader(http.StatusCreated)
	return nil
}

// header finds a name in any case: with no socket between, the SDK's own spelling arrives.
func (c *request) header(name string) string {
	for key, values := range c.Header {
		if strings.EqualFold(key, name) {
			return values[0]
		}
	}
	return ""
}

func (c *request) createBlob(name string) *refusal {
	size, err := strconv.ParseInt(c.header("x-ms-blob-content-length"), 10, 64)
	switch {
	case err != nil || size%512 != 0 || c.header("x-ms-blob-type") != "PageBlob":
		return bad("InvalidHeaderValue", "a page blob has whole pages")
	case c.Blobs[name] != nil && c.header("If-None-Match") == "*":
		return &refusal{http.StatusConflict, "BlobAlreadyExists", name}
	}
	blob := &Blob{Size: size, Metadata: map[string]string{}, Modified: time.Now(), writes: map[int64][]byte{}}
	for header, values := range c.Header {
		if key, ok := strings.CutPrefix(strings.ToLower(header), "x-ms-meta-"); ok && strings.Contains(key, "-") {
			return bad("InvalidMetadata", "%s is no C# identifier", key)
		} else if ok {
			blob.Metadata[key] = values[0]
		}
	}
	c.Blobs[name] = blob
	c.w.WriteHeader(http.StatusCreated)
	return nil
}

func (c *request) putPages(blob *Blob) *refusal {
	var first, last int64
	_, err := fmt.Sscanf(c.header("x-ms-range"), "bytes=%d-%d", &first, &last)
	sum := base64.StdEncoding.EncodeToString(binary.LittleEndian.AppendUint64(nil, crc64.Checksum(c.body, crcTable)))
	switch given := c.header("x-ms-content-crc64"); {
	case len(c.body) > 4<<20:
		return &refusal{http.StatusRequestEntityTooLarge, "RequestBodyTooLarge", "over 4 MiB"}
	case err != nil || first%512 != 0 || (last+1)%512 != 0 || last >= blob.Size || last+1-first != int64(len(c.body)):
		return &refusal{http.StatusRequestedRangeNotSatisfiable, "InvalidPageRange", c.header("x-ms-range")}
	case given != "" && given != sum:
		return bad("Crc64Mismatch", "the checksum does not match")
	}
	blob.writes[first], blob.Modified = c.body, time.Now()
	c.w.Header().Set("X-Ms-Content-Crc64", sum)
	c.w.WriteHeader(http.StatusCreated)
	return nil
}

func (c *request) listPages(blob *Blob) *refusal {
	offsets, next := page(&c.Weather, slices.Sorted(maps.Keys(blob.writes)), c.URL.Query().Get("marker"))
	var ranges []string
	for _, at := range offsets {
		ranges = append(ranges, wrap("PageRange", leaves("Start", fmt.Sprint(at), "End", fmt.Sprint(at+int64(len(blob.writes[at]))-1))))
	}
	fmt.Fprint(c.w, wrap("PageList", append(ranges, leaves("NextMarker", next))...))
	return nil
}

func (c *request) listBlobs(container string) *refusal {
	var items []string
	for _, name := range slices.Sorted(maps.Keys(c.Blobs)) {
		if inner, blob := strings.TrimPrefix(name, container+"/"), c.Blobs[name]; inner != name &&
			strings.HasPrefix(inner, c.URL.Query().Get("prefix")) {
			var metadata []string
			for key, text := range blob.Metadata {
				metadata = append(metadata, leaves(key, text))
			}
			items = append(items, wrap("Blob", leaves("Name", inner),
				wrap("Properties", leaves("Last-Modified", blob.Modified.UTC().Format(http.TimeFormat))), wrap("Metadata", metadata...)))
		}
	}
	items, next := page(&c.Weather, items, c.URL.Query().Get("marker"))
	fmt.Fprint(c.w, wrap("EnumerationResults", wrap("Blobs", items...), leaves("NextMarker", next)))
	return nil
}
