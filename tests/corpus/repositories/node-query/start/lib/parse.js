'use strict'

const decode = (text) => decodeURIComponent(text.replace(/\+/g, ' '))

module.exports = function parse (query) {
  const result = {}
  for (const pair of query.replace(/^\?/, '').split('&')) {
    if (!pair) continue
    const [name, ...rest] = pair.split('=')
    const key = decode(name)
    const value = decode(rest.join('='))
    result[key] = value
  }
  return result
}
