'use strict'

module.exports = function stringify (object) {
  return Object.entries(object)
    .flatMap(([key, value]) => [].concat(value).map((each) => [key, each].map(encodeURIComponent).join('=')))
    .join('&')
}
