// Perspective views of an equirectangular video. Directions are as in tasks/spatial/geometry.py.

const RADIANS_PER_DEGREE = Math.PI / 180;

/** The equivalent angle from -180 to 180. */
const wrapDegrees = (degrees) => ((((degrees + 180) % 360) + 360) % 360) - 180;

const scaleVector = (vector, factor) => vector.map((component) => component * factor);

function getUnitVector(azimuthDegrees, elevationDegrees) {
  const azimuth = azimuthDegrees * RADIANS_PER_DEGREE;
  const elevation = elevationDegrees * RADIANS_PER_DEGREE;
  return [Math.cos(elevation) * Math.cos(azimuth), Math.cos(elevation) * Math.sin(azimuth), Math.sin(elevation)];
}

/** The vectors to the center of the image plane, and from there to its left and top edges. */
function getViewAxes(azimuth, elevation, fieldDegrees, aspectRatio) {
  const halfWidth = Math.tan((fieldDegrees / 2) * RADIANS_PER_DEGREE);
  return [
    getUnitVector(azimuth, elevation),
    scaleVector(getUnitVector(azimuth + 90, 0), halfWidth),
    scaleVector(getUnitVector(azimuth, elevation + 90), halfWidth / aspectRatio),
  ];
}

class Camera {
  static SHADERS = {
    VERTEX_SHADER: `#version 300 es
      out vec2 position;
      void main() {
        position = vec2(gl_VertexID & 1, gl_VertexID >> 1) * 2. - 1.;
        gl_Position = vec4(position, 0, 1);
      }`,
    FRAGMENT_SHADER: `#version 300 es
      precision highp float;
      uniform sampler2D panorama;
      uniform mat3 axes;
      uniform float heightFraction;
      in vec2 position;
      out vec4 color;
      void main() {
        vec3 ray = normalize(axes * vec3(1, -position.x, position.y));
        float halfTexel = .5 / float(textureSize(panorama, 0).y);
        float u = .5 - atan(ray.y, ray.x) / radians(360.);
        float v = heightFraction * acos(ray.z) / radians(180.);
        color = texture(panorama, vec2(u, clamp(v, halfTexel, heightFraction - halfTexel)));
      }`,
  };

  constructor() {
    const gl = document.createElement("canvas").getContext("webgl2", { antialias: false });
    this.gl = gl;
    if (!gl) return;
    this.program = gl.createProgram();
    for (const [shaderType, source] of Object.entries(Camera.SHADERS)) {
      const shader = gl.createShader(gl[shaderType]);
      gl.shaderSource(shader, source);
      gl.compileShader(shader);
      gl.attachShader(this.program, shader);
    }
    gl.linkProgram(this.program);
    gl.useProgram(this.program);
    gl.bindTexture(gl.TEXTURE_2D, gl.createTexture());
    gl.texParameteri(gl.TEXTURE_2D, gl.TEXTURE_MIN_FILTER, gl.LINEAR);
  }

  /** Upload the video's current frame, whose top `heightFraction` is the panorama. */
  loadFrame(video, heightFraction) {
    const { gl } = this;
    if (!gl || video.readyState < video.HAVE_CURRENT_DATA) return;
    gl.texImage2D(gl.TEXTURE_2D, 0, gl.RGBA, gl.RGBA, gl.UNSIGNED_BYTE, video);
    gl.uniform1f(gl.getUniformLocation(this.program, "heightFraction"), heightFraction);
  }

  renderView(canvas, azimuth, elevation, fieldDegrees) {
    const { gl } = this;
    const context = resetCanvas(canvas);
    const { width, height } = canvas;
    if (!gl || !width) return;
    if (gl.canvas.width < width || gl.canvas.height < height) Object.assign(gl.canvas, { width, height });
    gl.viewport(0, gl.canvas.height - height, width, height);
    const axes = getViewAxes(azimuth, elevation, fieldDegrees, width / height);
    gl.uniformMatrix3fv(gl.getUniformLocation(this.program, "axes"), false, axes.flat());
    gl.drawArrays(gl.TRIANGLE_STRIP, 0, 4);
    context.drawImage(gl.canvas, 0, 0);
  }
}
