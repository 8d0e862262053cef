'use strict'

const segments = path => path.split('/').filter(Boolean)

module.exports = function match (pattern, path) {
  const wanted = segments(pattern)
  const given = segments(path)
  if (wanted.length !== given.length) return null

  const params = {}
  for (let i = 0; i < wanted.length; i++) {
    if (wanted[i][0] === ':') params[wanted[i].slice(1)] = given[i]
    else if (wanted[i] !== given[i]) return null
  }
  return params
}
