// Package query has the commands that list the SA's records: query and path.
package query
