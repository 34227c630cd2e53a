package fakecloud

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
)

// What an Azure has from the start.
const (
	Subscription   = "0a1b2c3d-0000-4000-8000-000000000001"
	Tenant         = "0a1b2c3d-0000-4000-8000-000000000002"
	Group          = "Images"
	Gallery        = "Nodes"
	StorageAccount = "nodeimages"
	Location       = "westeurope"
	// GalleryID is in the case that ARM answers with.
	GalleryID = "/subscriptions/" + Subscription + "/resourceGroups/" + Group + "/providers/Microsoft.Compute/galleries/" + Gallery
)

// Azure serves Entra's tokens, Resource Manager and one account's blobs, at one HTTPS endpoint.
type Azure struct {
	Weather

	Definitions []*Definition
	Machines    []*Machine
	ScaleSets   []*ScaleSet
	// Blobs is keyed by CONTAINER/NAME.
	Blobs map[string]*Blob
	// Shared shares the gallery. In BrokenRegion no version can be had.
	Shared       bool
	BrokenRegion string
	// BlobEndpoint and ReadBlob, if set, put another server in place of the account's own.
	BlobEndpoint string
	ReadBlob     func(url string) ([]byte, error)

	containers map[string]bool
	operations []*operation
}

// Token is a credential that an Azure takes, for tests that do not go through Entra.
type Token struct{}

// GetToken returns a JWT with no signature, and with the claims that Azurite reads.
func (Token) GetToken(context.Context, policy.TokenRequestOptions) (azcore.AccessToken, error) {
	now, encode := time.Now(), base64.RawURLEncoding.EncodeToString
	claims := fmt.Appendf(nil,
		`{"aud": "https://storage.azure.com", "iss": "https://sts.windows.net/%s/", "iat": %d, "nbf": %[2]d, "exp": %d}`, Tenant,
		now.Unix()-60, now.Unix()+86400)
	return azcore.AccessToken{
		Token: encode([]byte(`{"alg":"HS256","typ":"JWT"}`)) + "." + encode(claims) + ".fake", ExpiresOn: now.Add(24 * time.Hour),
	}, nil
}

// request is one call. Only its answer may be written to w.
type request struct {
	*Azure
	*http.Request

	w    http.ResponseWriter
	body []byte
	// parts holds what the route's pattern captured.
	parts []string
}

const (
	inGroup   = `^/subscriptions/[^/]+/resourceGroups/[^/]+/providers/`
	inGallery = `^` + GalleryID
	galleries = "Microsoft.Compute/galleries/"
)

// routes name the permission that a call needs, but for its last word.
var routes = []struct {
	pattern    *regexp.Regexp
	permission string
	serve      func(*request) *refusal
}{
	{route(inGallery + `$`), galleries, (*request).gallery},
	{route(inGallery + `/images$`), galleries + "images/", (*request).listDefinitions},
	{route(inGallery + `/images/([^/]+)$`), galleries + "images/", (*request).definition},
	{route(inGallery + `/images/([^/]+)/versions$`), galleries + "images/versions/", (*request).listVersions},
	{route(inGallery + `/images/([^/]+)/versions/([^/]+)$`), galleries + "images/versions/", (*request).version},
	{route(`^/operations/(\d+)$`), galleries, (*request).operation},
	{
		route(inGroup + `Microsoft.Storage/storageAccounts/` + StorageAccount + `$`), "Microsoft.Storage/storageAccounts/",
		(*request).account,
	},
	{
		route(`^/subscriptions/([^/]+)/providers/Microsoft.Compute/virtualMachines$`), "Microsoft.Compute/virtualMachines/",
		(*request).listMachines,
	},
	{
		route(`^/subscriptions/([^/]+)/providers/Microsoft.Compute/virtualMachineScaleSets$`), "Microsoft.Compute/virtualMachineScaleSets/",
		(*request).listScaleSets,
	},
	{
		route(inGroup + `Microsoft.Compute/virtualMachineScaleSets/([^/]+)/virtualMachines$`),
		"Microsoft.Compute/virtualMachineScaleSets/virtualMachines/", (*request).listSetMachines,
	},
	{
		route(inGroup + `Microsoft.Compute/(?:virtualMachineScaleSets/[^/]+/)?virtualMachines/[^/]+$`),
		"Microsoft.Compute/virtualMachines/", (*request).machine,
	},
	{route(inGroup + `.*/networkInterfaces/[^/]+$`), "Microsoft.Network/networkInterfaces/", (*request).nic},
}

func route(pattern string) *regexp.Regexp { return regexp.MustCompile("(?i)" + pattern) }

var (
	armCodes = codes{refusal{429, "TooManyRequests", ""}, refusal{500, "InternalServerError", ""}, refusal{403, "AuthorizationFailed", ""}}
	verbs    = map[string]string{
		http.MethodGet: "read", http.MethodHead: "read", http.MethodPut: "write", http.MethodPatch: "write", http.MethodDelete: "delete",
	}
)

func (a *Azure) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return
	}
	a.mutex.Lock()
	defer a.mutex.Unlock()
	for _, o := range a.operations {
		o.advance()
	}
	c := &request{Azure: a, Request: r, w: w, body: body}
	switch path := r.URL.Path; {
	case strings.HasPrefix(path, "/"+Tenant+"/"):
		c.entra()
	case !strings.HasSuffix(r.Header.Get("Authorization"), ".fake"):
		w.WriteHeader(http.StatusUnauthorized)
	case strings.HasPrefix(path, blobRoot):
		if refused := c.storage(); refused != nil {
			w.Header().Set("X-Ms-Error-Code", refused.code)
			w.WriteHeader(refused.status)
			fmt.Fprint(w, wrap("Error", leaves("Code", refused.code, "Message", refused.message)))
		}
	default:
		if refused := c.arm(); refused != nil {
			w.Header().Set("Retry-After", "1")
			w.WriteHeader(refused.status)
			fmt.Fprintf(w, `{"error": {"code": %q, "message": %q}}`, refused.code, refused.message)
		}
	}
}

func (c *request) url() string { return "https://" + c.Host }

func (c *request) entra() {
	at := c.url() + "/" + Tenant
	if strings.HasSuffix(c.URL.Path, "/openid-configuration") {
		fmt.Fprintf(c.w, `{"issuer": "%s/v2.0", "authorization_endpoint": "%[1]s/oauth2/v2.0/authorize",
			"token_endpoint": "%[1]s/oauth2/v2.0/token"}`, at)
	} else if token, _ := (Token{}).GetToken(c.Context(), policy.TokenRequestOptions{}); strings.Contains(string(c.body),
		"client_secret="+SecretKey) {
		fmt.Fprintf(c.w, `{"token_type": "Bearer", "expires_in": 86400, "access_token": %q}`, token.Token)
	} else {
		http.Error(c.w, `{"error": "invalid_client"}`, http.StatusUnauthorized)
	}
}

func (c *request) arm() *refusal {
	if c.URL.Query().Get("api-version") == "" {
		return bad("MissingApiVersionParameter", "api-version is required")
	}
	for _, r := range routes {
		c.parts = r.pattern.FindStringSubmatch(c.URL.Path)
		if c.parts != nil {
			return c.run(r.permission+verbs[c.Method], armCodes, func() *refusal { return r.serve(c) })
		}
	}
	return notFound("ResourceNotFound", c.URL.Path)
}

func (c *request) answer(status int, text string) *refusal {
	c.w.Header().Set("Content-Type", "application/json")
	c.w.WriteHeader(status)
	fmt.Fprint(c.w, text)
	return nil
}

func (c *request) list(items []string) *refusal {
	items, next := page(&c.Weather, items, c.URL.Query().Get("skip"))
	if next != "" {
		next = c.url() + c.URL.Path + "?api-version=1&skip=" + next
	}
	return c.answer(http.StatusOK, fmt.Sprintf(`{"value": [%s], "nextLink": %q}`, strings.Join(items, ","), next))
}

func (c *request) account() *refusal {
	endpoint := c.BlobEndpoint
	if endpoint == "" {
		endpoint = c.url() + blobRoot
	}
	return c.answer(http.StatusOK, fmt.Sprintf(`{"location": %q, "properties": {"primaryEndpoints": {"blob": %q}}}`, Location, endpoint))
}

// operation is work that ARM has accepted.
type operation struct {
	ends time.Time
	// finish returns the cause of a failure, if any.
	finish  func() string
	failure string
}

func (o *operation) advance() {
	if o.finish != nil && !time.Now().Before(o.ends) {
		o.failure, o.finish = o.finish(), nil
	}
}

func (c *request) begin(finish func() string) {
	c.w.Header().Set("Azure-AsyncOperation", fmt.Sprint(c.url(), "/operations/", len(c.operations), "?api-version=1"))
	c.operations = append(c.operations, &operation{ends: time.Now().Add(c.Takes), finish: finish})
}

func (c *request) operation() *refusal {
	var n int
	if json.Unmarshal([]byte(c.parts[1]), &n) != nil || n >= len(c.operations) {
		return notFound("NotFound", "the operation")
	}
	switch o := c.operations[n]; {
	case o.finish != nil:
		return c.answer(http.StatusOK, `{"status": "InProgress"}`)
	case o.failure != "":
		return c.answer(http.StatusOK,
			fmt.Sprintf(`{"status": "Failed", "error": {"code": "GalleryImageError", "message": %q}}`, o.failure))
	}
	return c.answer(http.StatusOK, `{"status": "Succeeded"}`)
}
