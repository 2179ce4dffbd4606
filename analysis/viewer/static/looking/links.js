// Links from an object's position to sky viewers elsewhere.

import { element } from "../core/dom.js";

const SIMBAD_RADIUS_ARCSEC = 10;
const ALADIN_FIELD_DEGREES = 0.03;
const LEGACY_ZOOM = 16;

// Return the links for a position in degrees, or none if it is unknown.
export function surveyLinks({ ra, dec }) {
  if (ra == null || dec == null) return [];
  const [raText, decText] = [ra.toFixed(6), dec.toFixed(6)];
  const position = `${raText} ${dec < 0 ? "" : "+"}${decText}`;
  const sites = [
    [
      "Legacy Survey",
      "https://www.legacysurvey.org/viewer",
      { ra: raText, dec: decText, zoom: LEGACY_ZOOM, mark: `${raText},${decText}` },
    ],
    [
      "SIMBAD",
      "https://simbad.cds.unistra.fr/simbad/sim-coo",
      { Coord: position, Radius: SIMBAD_RADIUS_ARCSEC, "Radius.unit": "arcsec" },
    ],
    ["Aladin", "https://aladin.cds.unistra.fr/AladinLite/", { target: position, fov: ALADIN_FIELD_DEGREES }],
  ];
  return sites.map(([name, site, query]) => {
    const href = `${site}?${new URLSearchParams(query).toString().replaceAll("+", "%20")}`;
    return element("a", { href, target: "_blank", rel: "noreferrer" }, `${name} ↗`);
  });
}
